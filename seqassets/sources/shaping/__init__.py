"""What is done to any format's rows: choosing, making and casting columns. Start with `shaper`."""
