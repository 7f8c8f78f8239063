"""Built-in surfaces, networks and plug-ins."""
