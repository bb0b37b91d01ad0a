"""Static reports: `counts`, `evaluation`, and the HTML and plot helpers that they share."""
