# The usual kinds of timestamp. core/instants.py takes the others, and raises every error.

cdef int DAYS_BEFORE_MONTH[13]
DAYS_BEFORE_MONTH[:] = [0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365]


@cython.final
cdef class Timestamps:
    cdef int64_t multiply, divide, most  # from an integer's unit to microseconds, for up to `most` of them
    cdef double scale  # the same for floats
    cdef object ticks_per_second, zone
    cdef Intervals offsets  # of `zone` from UTC, by wall time

    def __cinit__(self, ticks_per_second, zone):
        self.ticks_per_second, self.zone = ticks_per_second, zone
        self.multiply, self.divide = max(1, 1000000 // ticks_per_second), max(1, ticks_per_second // 1000000)
        self.most = END // self.multiply
        self.scale = instants.SECOND / ticks_per_second
        if zone is not None:
            self.offsets = Intervals(instants.zone_offsets(zone))

    cdef inline int64_t of_number(self, int tag, int64_t word) noexcept nogil:
        """Microseconds, or BEGIN for what is not a valid timestamp."""
        cdef double scaled
        if tag == FLOAT:
            scaled = sc_real(word) * self.scale + 0.5
            if not <double>EARLIEST <= scaled <= <double>LATEST:
                return BEGIN
            return <int64_t>scaled - (scaled < <double><int64_t>scaled)  # floor(), without a call
        if tag == INT and self.divide > 1:
            word = floor_div(word, self.divide)
        elif tag == INT and -self.most <= word <= self.most:
            word *= self.multiply
        else:
            return BEGIN
        return word if EARLIEST <= word <= LATEST else BEGIN

    cdef inline int64_t of_word(self, int tag, int64_t word) except? -1 nogil:
        if tag == DATE or tag == NAIVE:
            if tag == DATE:
                word *= DAY
            if self.offsets is not None and EARLIEST <= word <= LATEST:
                self.offsets.move_to(word)
                word -= self.offsets.recent.detail
        elif tag != UTC:
            return self.of_number(tag, word)
        return word if EARLIEST <= word <= LATEST else BEGIN

    cdef inline int64_t of_object(self, object stamp) except? -1:
        cdef int64_t word
        cdef int tag = unbox_number(stamp, &word)
        if tag == OBJECT:
            tag = unbox_moment(stamp, &word)
        word = self.of_word(tag, word)
        return instants.to_micros(stamp, self.ticks_per_second, self.zone) if word == BEGIN else word


cdef struct Cursor:
    const char* at
    const char* end


cdef inline bint skip(Cursor* cursor, char wanted) noexcept nogil:
    cdef bint is_there = cursor.at < cursor.end and cursor.at[0] == wanted
    cursor.at += is_there
    return is_there


cdef inline int read_digits(Cursor* cursor, int count) noexcept nogil:
    """The number that the next `count` characters spell, or -1 with the cursor where it was."""
    cdef int at, number = 0
    if cursor.end - cursor.at < count:
        return -1
    for at in range(count):
        if not c"0" <= cursor.at[at] <= c"9":
            return -1
        number = 10 * number + cursor.at[at] - c"0"
    cursor.at += count
    return number


cdef bint read_date(Cursor* cursor, int64_t* days) noexcept nogil:
    cdef int year = read_digits(cursor, 4)
    cdef int month = read_digits(cursor, 2) if skip(cursor, c"-") else -1
    cdef int day = read_digits(cursor, 2) if skip(cursor, c"-") else -1
    return days_of_date(year, month, day, days)


cdef inline bint days_of_date(int year, int month, int day, int64_t* days) noexcept nogil:
    cdef int leap = year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)
    if year < 1 or not 1 <= month <= 12 or day < 1:
        return False
    day += DAYS_BEFORE_MONTH[month - 1] + leap * (month > 2)
    year -= 1
    days[0] = 365 * year + year // 4 - year // 100 + year // 400 + day - 719163  # the ordinal of 1970-01-01
    return day <= DAYS_BEFORE_MONTH[month] + leap * (month >= 2)


cdef int64_t read_clock(Cursor* cursor) noexcept nogil:
    """Microseconds since midnight, or -1."""
    cdef int hour = read_digits(cursor, 2), minute = 0, second = 0, digit
    cdef int64_t micros = 0, unit = 100000
    if skip(cursor, c":"):
        minute = read_digits(cursor, 2)
        if skip(cursor, c":"):
            second = read_digits(cursor, 2)
            if skip(cursor, c".") or skip(cursor, c","):
                while (digit := read_digits(cursor, 1)) >= 0:
                    micros, unit = micros + digit * unit, unit // 10
                if unit == 100000:
                    return -1
    if not (0 <= hour < 24 and 0 <= minute < 60 and 0 <= second < 60):
        return -1
    return <int64_t>(3600 * hour + 60 * minute + second) * 1000000 + micros


cdef int read_plain_time(const char* text, int64_t size, int64_t* word) noexcept nogil:
    """The tag and word of a valid time that matches time_text.PLAIN; OBJECT for any other text."""
    cdef Cursor cursor = Cursor(text, text + size)
    cdef int64_t days = 0, clock = 0
    cdef int sign, hours, minutes = 0
    if not read_date(&cursor, &days):
        return OBJECT
    if cursor.at < cursor.end:
        clock = read_clock(&cursor) if skip(&cursor, c"T") or skip(&cursor, c" ") else -1
        if clock < 0:
            return OBJECT
    word[0] = days * DAY + clock
    if cursor.at == cursor.end:
        return NAIVE
    skip(&cursor, c" ")
    if not skip(&cursor, c"Z"):
        sign = 1 if skip(&cursor, c"+") else -1 if skip(&cursor, c"-") else 0
        hours = read_digits(&cursor, 2)
        if skip(&cursor, c":") or cursor.at < cursor.end:
            minutes = read_digits(&cursor, 2)
        if sign == 0 or not (0 <= hours < 24 and 0 <= minutes < 60):
            return OBJECT
        word[0] -= <int64_t>(sign * (60 * hours + minutes)) * 60000000
    return UTC if cursor.at == cursor.end else OBJECT


cdef int unbox_moment(object stamp, int64_t* word) except -1:
    cdef size_t size
    cdef const char* text
    if sc_is_ascii(<PyObject*>stamp):
        text = sc_ascii(<PyObject*>stamp, &size)
        return read_plain_time(text, size, word)
    if type(stamp) is DATE_TYPE:
        word[0] = timedelta_days(stamp - EPOCH_DATE)
        return DATE
    if type(stamp) is not DATETIME_TYPE:
        return OBJECT
    cdef bint naive = stamp.utcoffset() is None
    if naive and (stamp.fold or stamp.tzinfo is not None):
        return OBJECT
    since = stamp - (NAIVE_EPOCH if naive else EPOCH)
    word[0] = timedelta_days(since) * DAY + <int64_t>timedelta_seconds(since) * 1000000
    word[0] += timedelta_microseconds(since)
    return NAIVE if naive else UTC
