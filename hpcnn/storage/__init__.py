"""Versioned, atomically replaced files. Only this package imports h5py."""
