# Times in the usual directives of strptime. What is read here, strptime reads the same.

cdef const char* MONTH_NAMES = b"JanFebMarAprMayJunJulAugSepOctNovDec"


cdef inline int read_one_or_two(Cursor* cursor) noexcept nogil:
    cdef int number = read_digits(cursor, 2)
    return number if number >= 0 else read_digits(cursor, 1)


cdef int read_name(Cursor* cursor, const char* names, int size, int count) noexcept nogil:
    """Which of so many names of one size is next, or -1."""
    cdef int number
    for number in range(count if cursor.end - cursor.at >= size else 0):
        if cursor.at[0] == names[number * size] and memcmp(cursor.at, names + number * size, size) == 0:
            cursor.at += size
            return number
    return -1


cdef int read_micros(Cursor* cursor) noexcept nogil:
    cdef int micros = 0, unit = 100000, digit
    while unit and (digit := read_digits(cursor, 1)) >= 0:
        micros, unit = micros + digit * unit, unit // 10
    return -1 if unit == 100000 else micros


cdef bint read_offset(Cursor* cursor, int* minutes) noexcept nogil:
    if skip(cursor, c"Z"):
        return True
    cdef int sign = 1 if skip(cursor, c"+") else -1 if skip(cursor, c"-") else 0
    cdef int hours = read_digits(cursor, 2)
    skip(cursor, c":")
    cdef int rest = read_digits(cursor, 2)
    minutes[0] = sign * (60 * hours + rest)
    return sign != 0 and 0 <= hours < 24 and 0 <= rest < 60


cdef int read_formatted_time(
    const char* text, int64_t size, const char* format, bint is_utc, int64_t* word
) noexcept nogil:
    """NAIVE or UTC; or UNFIT."""
    cdef Cursor cursor = Cursor(text, text + size)
    cdef int year = 0, month = 1, day = 1, hour = 0, half = 0, minute = 0, second = 0, micros = 0, offset = 0
    cdef int64_t days = 0
    cdef char directive
    while format[0]:
        directive = format[1] if format[0] == c"%" else 0
        if directive == 0:
            if not skip(&cursor, format[0]):
                return UNFIT
        elif directive == c"Y":
            year = read_digits(&cursor, 4)
        elif directive == c"y":
            year = read_digits(&cursor, 2)
            year += 0 if year < 0 else 2000 if year < 69 else 1900
        elif directive == c"m":
            month = read_one_or_two(&cursor)
        elif directive == c"b":
            month = 1 + read_name(&cursor, MONTH_NAMES, 3, 12)
        elif directive == c"d":
            day = read_one_or_two(&cursor)
        elif directive == c"H":
            hour = read_one_or_two(&cursor)
        elif directive == c"I":
            hour = read_one_or_two(&cursor)
            hour = hour % 12 if 1 <= hour <= 12 else -1
        elif directive == c"p":
            half = read_name(&cursor, b"AMPM", 2, 2)
        elif directive == c"M":
            minute = read_one_or_two(&cursor)
        elif directive == c"S":
            second = read_one_or_two(&cursor)
        elif directive == c"f":
            micros = read_micros(&cursor)
        elif directive == c"z" and read_offset(&cursor, &offset):
            is_utc = True
        else:
            return UNFIT
        format += 2 if directive else 1
    if cursor.at != cursor.end or not days_of_date(year, month, day, &days):
        return UNFIT
    if not (0 <= hour < 24 and half >= 0 and 0 <= minute < 60 and 0 <= second < 60 and micros >= 0):
        return UNFIT
    second += 60 * (60 * (hour + 12 * half) + minute - offset)
    word[0] = days * DAY + <int64_t>second * 1000000 + micros
    return UTC if is_utc else NAIVE
