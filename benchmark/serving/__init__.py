"""Times the gateway against other inference servers."""
