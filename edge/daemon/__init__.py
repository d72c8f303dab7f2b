"""`dms daemon`: a main loop that monitors the driver, and worker threads that deliver its results."""
