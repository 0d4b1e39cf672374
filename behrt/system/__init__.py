"""Operating system services: the CPU quota, atomic writes, text files and console output."""
