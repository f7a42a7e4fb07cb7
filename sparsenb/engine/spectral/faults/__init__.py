"""Stripes, dead lines and impulses in some bands of a cube. Bands share their scene, and not these.

Arrays are (bands, Y, X). `along` names the axis that lines run along: 1 for columns, and 2 for rows.
"""
