"""PP-PicoDet (Yu et al., 2021), in its second version."""
