"""What a trace keeps in order to put the user's objects back, and to raise errors as eager does."""
