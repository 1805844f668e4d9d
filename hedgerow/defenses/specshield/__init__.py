"""SpecShield (Hu, Zhang, Li and Wang, 2026): as printed in `paper`, and our reading in `shield`."""
