"""From a web crawl to text: choosing pages by their address, and finding their main text."""
