"""The rule table and the Pandera schemas."""
