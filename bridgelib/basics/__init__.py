"""What every stage needs: errors, stored formats, progress, ranks. An edit here runs the whole pipeline again."""
