"""Devices, processes, memory, random numbers, files and progress output."""
