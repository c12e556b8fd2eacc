"""Other libraries' interfaces to meshla.linalg: `jaxmg`, `netket` and `lineax`."""
