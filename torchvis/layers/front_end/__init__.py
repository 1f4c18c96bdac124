"""An image-to-image module that discounts viewing conditions."""
