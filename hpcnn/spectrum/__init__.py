"""The job that finds the vibrational levels of a triatomic."""
