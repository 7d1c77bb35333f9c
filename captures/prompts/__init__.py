"""What fills a prompt, and what its fixed part costs."""
