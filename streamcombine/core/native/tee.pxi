# One stream of records into several intakes.

@cython.final
cdef class Tee:
    cdef public int64_t position, stamp, wake_at
    cdef public bint is_busy
    cdef public object incident, rejections, records

    cdef tuple intakes
    cdef bint has_gate
    cdef object now
    cdef Timestamps clock

    def __cinit__(self, intakes, bint has_gate, now):
        self.intakes = tuple([<Intake?>intake for intake in intakes])
        if None in self.intakes:
            raise TypeError("a Tee takes intakes")
        self.has_gate, self.now, self.clock = has_gate, now, Timestamps(1, None)
        self.stamp, self.rejections = BEGIN, []

    cdef int take(self, object record) except -1:
        cdef bint was_busy
        with cython.critical_section(self):
            was_busy, self.is_busy = self.is_busy, True
        if was_busy:
            raise records.reentered()
        try:
            self.pass_on(record)
        finally:
            self.is_busy = False
        if self.records is not None:
            self.records.append(record.copy() if type(record) is dict or type(record) is list else record)
        self.position += 1
        return 0

    cdef int pass_on(self, object record) except -1:
        cdef int64_t stamp = self.stamp
        cdef Py_ssize_t number
        cdef Intake intake
        if self.now is not None and stamp == BEGIN:
            stamp = self.clock.of_object(self.now())
        for number in range(len(self.intakes)):
            intake = <Intake>self.intakes[number]
            intake.position, intake.stamp, intake.filtered = self.position, stamp, 0
            intake.take(record)
            if intake.incident is not None:
                self.incident, intake.incident = intake.incident, None
                self.rejections.append((self.position, number))
                break
            if number == 0 and self.has_gate and intake.filtered:
                break
        return 0

    @cython.always_allow_keywords(False)
    @cython.binding(False)
    def add(self, record):
        self.take(record)
        return self.incident is not None or self.position >= self.wake_at

    async def read_async(self, items):
        try:
            async for record in items:
                self.take(record)
                if self.incident is not None or self.position >= self.wake_at:
                    return True
        except StopAsyncIteration:  # Cython's loop lets it out if `__anext__` is a plain function
            pass
        return False

    def read_iterator(self, iterator, Py_ssize_t limit):
        for record in iterator:
            self.take(record)
            limit -= 1
            if limit <= 0 or self.incident is not None:
                return True
        return False
