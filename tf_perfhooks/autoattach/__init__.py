"""`perfhooks run`: starts a program as Python would, and attaches profilers when it imports a framework."""
