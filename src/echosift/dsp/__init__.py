"""Signal processing: conditioning, range compression and Doppler filtering."""
