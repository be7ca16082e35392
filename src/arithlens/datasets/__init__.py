"""Problems, formats and splits. No torch."""
