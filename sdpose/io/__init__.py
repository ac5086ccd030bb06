"""File and network I/O without geometric types: text, images, video, configs, calibrations and downloads."""
