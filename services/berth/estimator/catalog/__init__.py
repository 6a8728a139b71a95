"""What can be bought and for how much: InstanceTypes, NodePools and prices."""
