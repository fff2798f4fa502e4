# Arabic and English. It brings its own code, so it needs trust_remote_code: true.
id: inception42/Jais-3-0.9B
min_row_norm: 0.3  # leaves its reserved, untrained rows out of the statistics
