"""PP-YOLOE and PP-YOLOE+ (Xu et al., 2022)."""
