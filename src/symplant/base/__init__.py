"""What every other folder needs: errors, array types, safe files, progress and compilation."""
