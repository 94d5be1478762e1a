"""The Kalman filter that estimation runs thousands of times, on the processor's vector units.

It is a second filter beside `realtime.kalman`, which has to stay within what exports can write. The tests hold the two
against each other.
"""
