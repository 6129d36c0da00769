"""A guest's disks, devices and links."""
