"""Bootstrap ensembles that correct a computed property, with calibrated error bars."""
