"""One module for each section. Its `measure` yields tables as they are finished."""
