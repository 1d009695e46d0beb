# A column of 64-bit integers: row numbers, labels or times.

cdef enum:
    DIGIT_BITS = 9


@cython.final
cdef class Ints:
    cdef Buffer buffer
    cdef Py_ssize_t length
    cdef uint64_t bound  # every item is below this, if it is not 0

    def __dealloc__(self):
        sc_free(self.buffer.data)

    cdef inline int64_t* items(self) noexcept nogil:
        return <int64_t*>self.buffer.data

    cdef inline int append(self, int64_t item) except -1 nogil:
        reserve(&self.buffer, 8 * (self.length + 1))
        self.items()[self.length] = item
        self.length += 1
        return 0

    cdef int check_rows(self, Py_ssize_t count) except -1:
        """Make sure that these are rows of a column of `count`."""
        cdef Py_ssize_t at
        if not 0 < self.bound <= <uint64_t>count:
            for at in range(self.length):
                if <uint64_t>self.items()[at] >= <uint64_t>count:
                    raise IndexError(f"row {self.items()[at]} of {count}")
        return 0

    @staticmethod
    def of(items):
        cdef Ints made = new_ints(0)
        for item in items:
            made.append(item)
        return made

    @staticmethod
    def range(Py_ssize_t start, Py_ssize_t stop):
        return counting(start, stop)

    @staticmethod
    def frombytes(bytes data not None):
        cdef Ints made = new_ints(0)
        made.length = fill(&made.buffer, data, 8)
        return made

    @staticmethod
    def zeros(Py_ssize_t count):
        check_range(0, count, ANY_NUMBER >> 4)
        cdef Ints made = new_ints(count)
        if count:
            memset(made.items(), 0, 8 * count)
        return made

    @staticmethod
    def joined(parts):
        cdef list listed = list(parts)
        cdef Ints made = new_ints(sum(map(len, listed))), part
        for part in listed:
            extend(&made.buffer, part.buffer.data, 8 * len(part))
        made.length = made.buffer.size // 8
        return made

    def __len__(self):
        return self.length

    def __getitem__(self, Py_ssize_t at):
        check_range(at, at + 1, self.length)
        return self.items()[at]

    def __iter__(self):
        return iter(self.tolist())

    def tolist(self):
        return [self.items()[at] for at in range(self.length)]

    def tobytes(self):
        return to_bytes(self.buffer.data, 8 * self.length)

    def take(self, Ints picks not None):
        picks.check_rows(self.length)
        cdef Ints taken = new_ints(picks.length)
        gather(taken.items(), self.items(), picks)
        return taken

    def found(self):
        cdef Ints rows = new_ints(0)
        cdef Py_ssize_t at
        for at in range(self.length):
            if self.items()[at] >= 0:
                rows.append(self.items()[at])
        return rows

    def found_at(self):
        cdef Ints places = new_ints(0)
        cdef Py_ssize_t at
        for at in range(self.length):
            if self.items()[at] >= 0:
                places.append(at)
        return places

    def first_places(self, int64_t row):
        cdef Ints places = new_ints(0)
        cdef Py_ssize_t at
        for at in range(self.length):
            if self.items()[at] == row + places.length:
                places.append(at)
        return places

    def plus(self, int64_t number):
        cdef Ints sums = new_ints(self.length)
        cdef Py_ssize_t at
        for at in range(self.length):
            sums.items()[at] = <uint64_t>self.items()[at] + <uint64_t>number
        return sums

    def order(self):
        """A radix sort, from the lowest digit up."""
        cdef Ints places = counting(0, self.length), spare = new_ints(self.length)
        cdef Ints numbers = self.plus(0), spare_numbers = new_ints(self.length)
        cdef uint64_t bits = 0
        cdef Py_ssize_t at
        cdef int shift = 0
        for at in range(self.length):
            bits |= self.items()[at]
        while shift < 64 and bits >> shift:
            with nogil:
                sort_by_digit(numbers, places, shift, spare_numbers.items(), spare.items())
            numbers, spare_numbers, places, spare = spare_numbers, numbers, spare, places
            shift += DIGIT_BITS
        return places

    def as_keys(self):
        return keys_of_words(self.buffer.data, self.length)

    def modulo(self, int64_t divisor):
        check_range(1, divisor, divisor)
        cdef Ints remainders = new_ints(self.length)
        cdef Py_ssize_t at
        for at in range(self.length):
            remainders.items()[at] = floor_mod(self.items()[at], divisor)
        return remainders

    def groups(self):
        cdef const int64_t* labels = self.items()
        cdef Py_ssize_t at = 0, start, length = self.length
        cdef list runs = []
        while at < length and (at == 0 or labels[at] > labels[at - 1]):  # as times in order give them
            start = at
            while at < length and labels[at] == labels[start]:
                at += 1
            runs.append((labels[start], None if at - start == length else counting(start, at)))
        if at == length:
            return runs
        cdef KeyIndex index = KeyIndex()
        cdef Keys keys = keys_of_words(self.buffer.data, self.length)
        cdef Ints numbers = index.lookup(keys, 0, self.length, self.length)
        cdef list places = scatter(numbers, index.keys.length, 0)
        return list(zip(index.keys.tolist(), places))


cdef void sort_by_digit(
    Ints numbers, Ints places, int shift, int64_t* sorted_numbers, int64_t* sorted_places
) noexcept nogil:
    cdef Py_ssize_t starts[(1 << DIGIT_BITS) + 1]
    cdef const uint64_t* given = <const uint64_t*>numbers.items()
    cdef Py_ssize_t at, digit
    memset(starts, 0, sizeof(starts))
    for at in range(numbers.length):
        starts[(given[at] >> shift) % (1 << DIGIT_BITS) + 1] += 1
    for digit in range(1 << DIGIT_BITS):
        starts[digit + 1] += starts[digit]
    for at in range(numbers.length):
        digit = (given[at] >> shift) % (1 << DIGIT_BITS)
        sorted_numbers[starts[digit]], sorted_places[starts[digit]] = given[at], places.items()[at]
        starts[digit] += 1


cdef Ints new_ints(Py_ssize_t length):
    cdef Ints made = Ints.__new__(Ints)
    reserve(&made.buffer, 8 * length)
    made.length = length
    return made


cdef Ints counting(Py_ssize_t start, Py_ssize_t stop):
    check_range(start, stop, stop)
    cdef Ints made = new_ints(stop - start)
    cdef int64_t* items = made.items()
    cdef Py_ssize_t at
    for at in range(stop - start):
        items[at] = start + at
    made.bound = stop
    return made


cdef void gather(int64_t* target, const int64_t* source, Ints picks) noexcept nogil:
    cdef const int64_t* rows = picks.items()
    cdef Py_ssize_t at
    for at in range(picks.length):
        target[at] = source[rows[at]]


cdef list scatter(Ints numbers, Py_ssize_t count, Py_ssize_t first):
    """For each number below `count`, the places where it stands, counted from `first`."""
    cdef Ints cursors = new_ints(count), group
    cdef int64_t* next_free = cursors.items()  # first each group's size, then its write address
    cdef const int64_t* labels = numbers.items()
    cdef int64_t* target
    cdef Py_ssize_t at, length = numbers.length
    cdef list places = []
    memset(next_free, 0, 8 * count)
    with nogil:
        for at in range(length):
            next_free[labels[at]] += 1
    for at in range(count):
        group = new_ints(next_free[at])
        group.bound = first + length
        next_free[at] = <int64_t><uintptr_t>group.items()
        places.append(group)
    with nogil:
        for at in range(length):
            target = <int64_t*><uintptr_t>next_free[labels[at]]
            next_free[labels[at]] += 8
            target[0] = first + at
    return places
