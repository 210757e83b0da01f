"""What every other package uses: errors, settings, dtypes, layouts and checks of arguments."""
