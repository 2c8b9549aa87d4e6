"""What the traced code is about to do: raise, catch, leave a loop, or print.

Each question has an answer for doubt, such as code without source, that costs only a guard or a pin.
"""
