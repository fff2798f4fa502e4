"""What every stage needs: errors, stored formats, progress bars. An edit here runs the whole pipeline again."""
