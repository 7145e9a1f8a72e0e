"""`like`: does a conversion fit the target model's own weights, and what would make it fit?"""
