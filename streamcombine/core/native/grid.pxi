# Which slice of time a record falls in.

cdef enum:
    MAX_INTERVALS = 4096

cdef struct Interval:
    int64_t start, end
    int64_t detail


@cython.final
cdef class Intervals:
    """A cache of the intervals that `locate` returns, so that it is called once for each interval."""

    cdef object locate  # time -> (start, end[, detail])
    cdef Buffer known  # intervals, in order
    cdef Interval recent

    def __cinit__(self, locate):
        self.locate = locate

    def __dealloc__(self):
        sc_free(self.known.data)

    cdef int move_to(self, int64_t time) except -1 nogil:
        """Make `recent` the interval of `time`."""
        cdef Interval* known = <Interval*>self.known.data
        cdef size_t low = 0, high = self.known.size // sizeof(Interval), middle
        if self.recent.start <= time < self.recent.end:
            return 0
        while low < high:
            middle = (low + high) // 2
            if time < known[middle].start:
                high = middle
            elif time >= known[middle].end:
                low = middle + 1
            else:
                self.recent = known[middle]
                return 0
        with gil:
            return self.learn(time, low * sizeof(Interval))

    cdef int learn(self, int64_t time, size_t offset) except -1:
        start, end, *detail = self.locate(time)
        self.recent = Interval(start, end, detail[0] if detail else 0)
        if self.known.size >= MAX_INTERVALS * sizeof(Interval):
            self.known.size = offset = 0
        extend(&self.known, &self.recent, sizeof(Interval))
        cdef char* place = self.known.data + offset
        memmove(place + sizeof(Interval), place, self.known.size - sizeof(Interval) - offset)
        memcpy(place, &self.recent, sizeof(Interval))
        return 0


@cython.final
cdef class Grid:
    cdef int64_t size, every, offset
    cdef int64_t start, end  # the slice last asked for
    cdef Intervals calendar  # None for windows of a fixed size

    def __cinit__(self, grid):
        self.size, self.every, self.offset, locate = grid
        check_range(1, self.every, self.size)
        self.calendar = None if locate is None else Intervals(locate)

    cdef int move_to(self, int64_t time) except -1 nogil:
        cdef int64_t start, cut
        if not BEGIN <= time <= END:
            with gil:
                raise ValueError(f"{time} is not a time")
        if self.calendar is not None:
            self.calendar.move_to(time)
            self.start, self.end = self.calendar.recent.start, self.calendar.recent.end
            return 0
        start = time - floor_mod(time - self.offset, self.every)
        cut = start + self.size % self.every
        self.start, self.end = start if time < cut else cut, cut if time < cut else start + self.every
        return 0

    cdef int64_t earliest_end(self, int64_t time) except? -1 nogil:
        if self.calendar is None:
            return time - floor_mod(time - self.offset - self.size, self.every) + self.every
        self.move_to(time)
        return self.end

    def slice_at(self, int64_t time):
        self.move_to(time)
        return self.start, self.end

    def first_end(self, int64_t time):
        return self.earliest_end(time)

    def slice_starts(self, Ints times not None):
        cdef Ints starts = new_ints(times.length)
        cdef const int64_t* given = times.items()
        cdef int64_t* made = starts.items()
        cdef int64_t start = 0, end = 0
        cdef Py_ssize_t at
        with nogil:
            for at in range(times.length):
                if not start <= given[at] < end:
                    self.move_to(given[at])
                    start, end = self.start, self.end
                made[at] = start
        return starts
