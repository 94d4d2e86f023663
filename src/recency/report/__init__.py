"""Present the studies' verdicts and figures in the terminal and on one HTML page."""
