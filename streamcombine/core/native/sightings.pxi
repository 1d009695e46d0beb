# When each id was seen, and so whether a record is a duplicate.

@cython.final
cdef class Sightings:
    cdef readonly Ints times

    def __cinit__(self):
        self.times = new_ints(0)

    cdef int cover(self, Ints rows, Ints times) except -1:
        """Make sure that these rows have a time."""
        cdef int64_t length = 0
        cdef Py_ssize_t at
        if rows.length != times.length or rows is self.times or times is self.times:
            raise ValueError("each row needs a time of its own")
        rows.check_rows(1 << 32)
        for at in range(rows.length):
            length = max(length, rows.items()[at] + 1)
            if not BEGIN <= times.items()[at] <= END:
                raise ValueError(f"{times.items()[at]} is not a time")
        while self.times.length < length:
            self.times.append(BEGIN)
        return 0

    def note(self, Ints rows not None, Ints times not None):
        self.cover(rows, times)
        cdef int64_t* held = self.times.items()
        cdef Py_ssize_t at
        for at in range(rows.length):
            held[rows.items()[at]] = max(held[rows.items()[at]], times.items()[at])

    def admit(self, Ints rows not None, Ints times not None, int64_t within, int64_t now):
        check_range(0, within, END - 1)
        self.cover(rows, times)
        cdef Ints firsts = new_ints(rows.length)
        cdef int64_t* held
        cdef Py_ssize_t at
        firsts.length = 0
        for at in range(rows.length):
            held, now = self.times.items() + rows.items()[at], max(now, times.items()[at])
            if held[0] + within <= now:
                held[0] = max(held[0], times.items()[at])
                firsts.items()[firsts.length] = at
                firsts.length += 1
        return firsts, now
