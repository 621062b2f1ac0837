"""Any vendor's chip: its calibration, and programs, prices and twins for it."""
