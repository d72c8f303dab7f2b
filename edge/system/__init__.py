"""Access to the host: hardware detection, XDG directories, the disk cache and subprocesses."""
