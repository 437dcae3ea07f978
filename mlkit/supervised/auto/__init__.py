"""--auto: a kernel-weighted vote in a learned embedding."""
