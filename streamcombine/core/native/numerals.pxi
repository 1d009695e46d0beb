# Numbers written as text, read exactly as int() and float() read them. Eight bytes past a text may be loaded.

cdef extern from "text.h" nogil:
    uint64_t sc_high_product(uint64_t a, uint64_t b)
    int sc_leading_zeros(uint64_t bits)

cdef enum:
    WORD_DIGITS = 19  # so many always fit 64 bits
    EXACT_POWERS = 22  # a float holds ten to this power exactly
    WIDEST_POWER = 100  # a number that needs a higher or lower power of ten is left to Python

cdef struct Numeral:
    uint64_t digits  # wrapped around, if there are more than WORD_DIGITS
    const char* first  # digit
    Py_ssize_t whole, decimals  # how many digits stand before the mark, and after it
    int power
    bint is_negative, has_plus, has_power

cdef struct PowerOfTen:  # (high * 2**64 + low) * 2**shift, rounded down; the top bit of `high` is set
    uint64_t high, low
    int shift

cdef uint64_t WHOLE_TENS[9]
cdef double REAL_TENS[EXACT_POWERS + 1]
cdef PowerOfTen WIDE_TENS[2 * WIDEST_POWER + 1]


cdef int fill_powers_of_ten() except -1:
    cdef object ten = 10, one = 1, wide
    cdef int power
    for power in range(EXACT_POWERS + 1):
        REAL_TENS[power] = float(ten ** <object>power)
    for power in range(9):
        WHOLE_TENS[power] = <uint64_t>REAL_TENS[power]
    for power in range(-WIDEST_POWER, WIDEST_POWER + 1):
        wide = (ten ** <object>max(power, 0) << 512) // ten ** <object>max(-power, 0)
        extra = wide.bit_length() - 128
        high, low = divmod(wide >> extra, one << 64)
        WIDE_TENS[WIDEST_POWER + power] = PowerOfTen(high, low, extra - 512)
    return 0


fill_powers_of_ten()


cdef inline bint is_digit(char character) noexcept nogil:
    return <uint8_t>(character - c"0") < 10


cdef inline uint64_t other_than_digits(const char* text) noexcept nogil:
    """Of eight bytes, the first that is no digit has its top bit set, and none before it has."""
    cdef uint64_t values = sc_load64(text) ^ 0x3030303030303030ULL
    return (values + 0x7676767676767676ULL | values) & 0x8080808080808080ULL


cdef inline const char* after_digits(const char* text) noexcept nogil:
    while not other_than_digits(text):
        text += 8
    return text + (sc_trailing_zeros(other_than_digits(text)) >> 3)


cdef inline uint64_t eight_digits(uint64_t text) noexcept nogil:
    """Joins neighbours into pairs, those into fours, and those into one number."""
    text = (text & 0x0F0F0F0F0F0F0F0FULL) * (10 * 256 + 1) >> 8
    text = (text & 0x00FF00FF00FF00FFULL) * (100 * 65536 + 1) >> 16
    return (text & 0x0000FFFF0000FFFFULL) * ((10000ULL << 32) + 1) >> 32


cdef inline const char* add_digits(const char* text, uint64_t* digits) noexcept nogil:
    """With no branch on how many there are, below eight. Gives their end."""
    while not other_than_digits(text):
        digits[0] = digits[0] * 100000000 + eight_digits(sc_load64(text))
        text += 8
    cdef int count = sc_trailing_zeros(other_than_digits(text)) >> 3
    digits[0] = digits[0] * WHOLE_TENS[count] + eight_digits(sc_load64(text) << 8 << 56 - 8 * count)
    return text + count


cdef inline bint read_numeral(const char* text, const char* end, char mark, Numeral* number) noexcept nogil:
    """Whether the text is a sign, digits, the mark and digits, and a short exponent; all but one optional."""
    cdef const char* start
    cdef uint64_t power = 0
    number.is_negative, number.has_plus = text[0] == c"-", text[0] == c"+"
    number.first = text + (number.is_negative | number.has_plus)
    number.digits = number.decimals = number.power = number.has_power = 0
    text = add_digits(number.first, &number.digits)
    number.whole = text - number.first
    if text < end and text[0] == mark and mark:
        start = text + 1
        text = add_digits(start, &number.digits)
        number.decimals = text - start
        if not number.decimals:
            return False
    if sc_unlikely(text < end) and mark and text[0] | 32 == c"e":
        start = text + 1 + (text[1] == c"-" or text[1] == c"+")
        number.has_power, number.power = True, -1 if text[1] == c"-" else 1
        text = add_digits(start, &power)
        if not 1 <= text - start <= 3:
            return False
        number.power *= <int>power
    return text == end and number.whole > 0


cdef int64_t nearest_float(uint64_t digits, int64_t power) noexcept nogil:
    """The word of digits * 10**power; or -1 if that is too near the middle between two floats to tell."""
    if digits == 0:
        return 0
    if not -WIDEST_POWER <= power <= WIDEST_POWER:
        return -1
    cdef PowerOfTen ten = WIDE_TENS[WIDEST_POWER + power]
    cdef int zeros = sc_leading_zeros(digits)
    digits <<= zeros
    # The top 128 bits of the product, which fall short of the true value by less than 2.
    cdef uint64_t carried = sc_high_product(digits, ten.low), low = digits * ten.high + carried
    cdef uint64_t high = sc_high_product(digits, ten.high) + (low < carried)
    cdef int dropped = 10 + <int>(high >> 63)
    cdef uint64_t half = 1ULL << dropped - 1, rest = high & 2 * half - 1
    if rest == half and low == 0 or rest == half - 1 and low + 2 < low:
        return -1
    # The top bit of the mantissa adds one to the exponent, as does a rounding that overflows it.
    return (<uint64_t>(1074 + 128 + dropped + ten.shift - zeros) << 52) + (high >> dropped) + (rest >= half)


cdef int64_t long_float(const Numeral* number) noexcept nogil:
    """As `nearest_float`, for more digits than a word holds. The first of them must settle it."""
    cdef uint64_t digits = 0
    cdef int64_t power = number.power - number.decimals, word
    cdef Py_ssize_t at, kept = 0
    for at in range(number.whole + number.decimals):
        if kept < WORD_DIGITS:
            digits = 10 * digits + (number.first[at + (at >= number.whole)] - c"0")
            kept += digits > 0
        else:
            power += 1
    word = nearest_float(digits, power)
    return word if kept < WORD_DIGITS or word == nearest_float(digits + 1, power) else -1


cdef inline int number_of(const Numeral* number, int64_t* word) noexcept nogil:
    """INT or FLOAT; or UNFIT."""
    cdef int64_t power = number.power - number.decimals
    if not (number.decimals or number.has_power):
        word[0] = (number.digits ^ -<uint64_t>number.is_negative) + number.is_negative
        return INT if number.whole <= WORD_DIGITS and not number.digits >> 63 else UNFIT
    if sc_unlikely(number.whole + number.decimals > WORD_DIGITS):
        word[0] = long_float(number)
    elif number.digits <= <uint64_t>EXACT_IN_FLOAT and -EXACT_POWERS <= power <= 0:
        # Both are exact, so the result is rounded only once.
        word[0] = sc_word(<double><int64_t>number.digits / REAL_TENS[-power])
    else:
        word[0] = nearest_float(number.digits, power)
    if word[0] < 0:
        return UNFIT
    word[0] |= <uint64_t>number.is_negative << 63
    return FLOAT


cdef inline int read_short_number(
    const char* text, Py_ssize_t size, char mark, bint as_float, int64_t* word
) noexcept nogil:
    """As `number_of`, for a minus and at most eight more characters, with no branch on which they are."""
    cdef uint64_t is_negative = text[0] == c"-", count = size - is_negative
    if sc_unlikely(count - 1 >= 8):
        return UNFIT
    cdef int padding = 64 - 8 * count
    cdef uint64_t values = (sc_load64(text + is_negative) ^ 0x3030303030303030ULL) << padding
    cdef uint64_t marks = ((values + 0x7676767676767676ULL | values) & 0x8080808080808080ULL) >> 7
    cdef uint64_t at_mark = marks * 0xFF, before = marks - (marks != 0)
    cdef uint64_t misplaced = marks & (marks - 1 | 1ULL << 56 | 1ULL << padding)
    cdef uint64_t expected = marks * (<uint8_t>mark ^ 0x30)
    if sc_unlikely(misplaced != 0 or values & at_mark != expected or marks and not mark):
        return UNFIT
    cdef int64_t digits = eight_digits(values & ~(before | at_mark) | (values & before) << 8)
    cdef int decimals = 7 - (sc_trailing_zeros(marks | 1ULL << 56) >> 3)
    if not (as_float or marks):
        word[0] = (digits ^ -is_negative) + is_negative
        return INT
    # An integer has no negative zero.
    word[0] = sc_word(<double>digits / REAL_TENS[decimals]) | (is_negative & ((digits | marks) != 0)) << 63
    return FLOAT
