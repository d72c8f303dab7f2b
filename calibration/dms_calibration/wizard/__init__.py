"""The wizard: a web page over the same code as the commands."""
