"""Linear and deformable registration of two scans."""
