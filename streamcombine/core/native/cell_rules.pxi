# From where a cell stands in the text to its value, by a CellRule of core/scan.py.

cpdef enum:  # CellForm of core/scan.py
    FORM_TEXT, FORM_NUMBER, FORM_EPOCH_OR_ISO, FORM_ISO_TIME, FORM_ISO_TEXT, FORM_FORMATTED, FORM_OTHER

cpdef enum:  # Containers of core/scan.py
    HOLDS_OBJECT = 1
    HOLDS_EMPTY_OBJECT = 2
    HOLDS_ARRAY = 4

cdef enum:  # what a spot is. A spot is one word: an offset in the text, a size, and this.
    NO_SPOT
    DELIMITED  # a cell with any quotes and padding that it has
    EXACT  # text to take as it stands
    ESCAPED  # text with JSON's escapes, all of them valid
    NUMERAL
    TRUE_WORD
    FALSE_WORD
    NULL_WORD
    AN_OBJECT  # these three are in the order of the bits of Containers
    AN_EMPTY_OBJECT
    AN_ARRAY

cdef enum:
    MOST_TEXT_BYTES = 1 << 28  # of a block, so that a size fits its spot
    TEXT_SPOTS = 1 << DELIMITED | 1 << EXACT | 1 << ESCAPED
    NOT_LISTED = -1
    DOUBTED = 15  # in place of a tag: the general reader must read the row

cdef struct Word:
    const char* text
    Py_ssize_t size
    int tag  # NONE; UNSETTLED, for `convert`; or DOUBTED

cdef struct CellRun:  # where the values of a run of rows go
    uint8_t* tags
    int64_t* words
    uint32_t* codes

cdef struct Rule:
    int form, containers, usual_decimals  # the last is -1 if any spelling will do
    int source, second_source  # numbers of spots, or 0
    char mark
    bint keeps_spaces, as_float, is_utc, ends_in_zero
    bint takes_any_number  # no listed word is a number and any spelling will do, so numerals need no check
    Lane default
    Word currency, time_format, usual_time
    const Word* words
    Py_ssize_t word_count
    uint64_t word_sizes[256]  # for each first byte, a bit for the size of each word that has it


cdef inline uint64_t spot(Py_ssize_t start, Py_ssize_t stop, int kind) noexcept nogil:
    return <uint64_t>start << 32 | <uint64_t>(stop - start) << 4 | kind


cdef inline uint32_t kinds_among(const uint64_t* spots, Py_ssize_t count) noexcept nogil:
    """A bit for each kind that they have."""
    cdef uint64_t differences = 0
    cdef uint32_t kinds = 0
    cdef Py_ssize_t row
    for row in range(count):
        differences |= spots[row] ^ spots[0]
    for row in range(count if differences & 15 else 1):
        kinds |= 1 << (spots[row] & 15)
    return kinds


cdef inline int listed_as(const Rule* rule, const char* text, Py_ssize_t size) noexcept nogil:
    """The tag of the first of the rule's words that is this text."""
    cdef Py_ssize_t at
    if sc_unlikely(rule.word_sizes[<uint8_t>text[0] if size else 0] >> (size & 63) & 1):
        for at in range(rule.word_count):
            if rule.words[at].size == size and memcmp(rule.words[at].text, text, size) == 0:
                return rule.words[at].tag
    return NOT_LISTED


cdef inline bint is_blank(char character) noexcept nogil:
    return character == c" " or character == c"\t"


cdef inline Cursor trimmed(Cursor cell) noexcept nogil:
    while cell.at < cell.end and is_blank(cell.at[0]):
        cell.at += 1
    while cell.at < cell.end and is_blank((cell.end - 1)[0]):
        cell.end -= 1
    return cell


cdef char* undoubled(Cursor cell, char* out) noexcept nogil:
    while cell.at < cell.end:
        out[0] = cell.at[0]
        cell.at += 1 + (out[0] == c'"')
        out += 1
    return out


cdef inline int four_hex_digits(const char* text) noexcept nogil:
    """Their value, or -1."""
    cdef int at, value = 0
    for at in range(4):
        if not (is_digit(text[at]) or <uint8_t>((text[at] | 32) - c"a") < 6):
            return -1
        value = value << 4 | (text[at] & 15) + 9 * (text[at] >> 6)
    return value


cdef inline char* put_character(int code, char* out) noexcept nogil:
    cdef int rest = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000)
    out[0] = <char>(code >> 6 * rest | (0xFF80 >> rest if rest else 0))
    while rest:
        rest, out = rest - 1, out + 1
        out[0] = <char>(0x80 | code >> 6 * rest & 0x3F)
    return out + 1


cdef char* unescaped(Cursor cell, char* out) noexcept nogil:
    cdef int code
    while cell.at < cell.end:
        code = cell.at[cell.at[0] == c"\\"]
        if cell.at[0] != c"\\":
            out[0], out, cell.at = code, out + 1, cell.at + 1
        elif code != c"u":
            out[0] = (
                10 if code == c"n" else 9 if code == c"t" else 13 if code == c"r" else 8 if code == c"b"
                else 12 if code == c"f" else code
            )
            out, cell.at = out + 1, cell.at + 2
        else:
            code, cell.at = four_hex_digits(cell.at + 2), cell.at + 6
            if code >> 10 == 0xD800 >> 10:
                code = 0x10000 + ((code & 0x3FF) << 10 | four_hex_digits(cell.at + 2) & 0x3FF)
                cell.at += 6
            out = put_character(code, out)
    return out


cdef inline bint is_usual_numeral(const Rule* rule, const Numeral* number) noexcept nogil:
    """As `number_spelling`, in connectors/files/csv/doubts.py, has it."""
    if number.has_plus or number.has_power or number.whole > 1 and number.first[0] == c"0":
        return False
    if rule.usual_decimals:
        return number.decimals == rule.usual_decimals
    if number.decimals and number.first[number.whole + number.decimals] != c"0":
        return True
    return number.decimals == rule.ends_in_zero and not (number.is_negative and number.first[0] == c"0")


cdef inline int number_in(const Rule* rule, Cursor cell, int64_t* word) noexcept nogil:
    cdef Numeral number
    if not read_numeral(cell.at, cell.end, rule.mark, &number):
        return UNFIT
    if rule.usual_decimals >= 0 and not is_usual_numeral(rule, &number):
        return UNFIT
    if rule.form != FORM_NUMBER and (number.has_plus or number.has_power):
        return UNFIT
    cdef int tag = number_of(&number, word)
    if tag == INT and rule.as_float and -EXACT_IN_FLOAT < word[0] < EXACT_IN_FLOAT:
        word[0] = sc_word(<double>word[0])
        return FLOAT
    return tag


cdef int amount_in(const Rule* rule, Cursor cell, int64_t* word) noexcept nogil:
    """A number with the rule's currency before or after it."""
    cdef Py_ssize_t size = rule.currency.size
    cdef char amount[48]
    cdef char* end = amount
    if not size < cell.end - cell.at < 32 or rule.usual_decimals >= 0:
        return UNFIT
    memset(amount, 0, sizeof(amount))
    if skip(&cell, c"-"):
        end[0], end = c"-", end + 1
    if memcmp(cell.at, rule.currency.text, size) == 0:
        cell.at += size
    elif memcmp(cell.end - size, rule.currency.text, size) == 0 and is_digit(cell.at[0]):
        cell.end -= size
    else:
        return UNFIT
    cell = trimmed(cell)
    if cell.at >= cell.end or not is_digit(cell.at[0]):
        return UNFIT
    while cell.at < cell.end:
        if not is_digit(cell.at[0]) and cell.at[0] != rule.mark:
            return UNFIT
        end[0], end, cell.at = cell.at[0], end + 1, cell.at + 1
    return number_in(rule, Cursor(&amount[0], end), word)


cdef bint is_usual_time(Word usual, const char* text, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t at
    for at in range(size if size == usual.size else 0):
        if not (is_digit(text[at]) if usual.text[at] == c"?" else text[at] == usual.text[at]):
            return False
    return size == usual.size


cdef bint has_usual_iso_shape(const char* text, Py_ssize_t size) noexcept nogil:
    """Of a plain time: no bare hour, no comma, and no offset that is spaced or has no minutes."""
    if size < 16:
        return size == 10
    if text[13] != c":" or text[size - 3] == c"+" or text[size - 3] == c"-":
        return False
    return not (memchr(text + 11, c",", size - 11) or memchr(text + 11, c" ", size - 11))


cdef int time_in(const Rule* rule, Cursor cell, int64_t* word) noexcept nogil:
    cdef Py_ssize_t size = cell.end - cell.at
    cdef int tag
    if rule.form == FORM_FORMATTED:
        tag = read_formatted_time(cell.at, size, rule.time_format.text, rule.is_utc, word)
    else:
        tag = read_plain_time(cell.at, size, word)
    if tag != NAIVE and tag != UTC or not EARLIEST <= word[0] <= LATEST:
        return UNFIT
    if rule.usual_decimals >= 0 or rule.usual_time.size and not is_usual_time(rule.usual_time, cell.at, size):
        return UNFIT
    if rule.form == FORM_ISO_TEXT:
        return TEXT if has_usual_iso_shape(cell.at, size) else UNFIT
    return tag


cdef inline int value_in(const Rule* rule, Cursor cell, int64_t* word) noexcept nogil:
    """The tag of a cell's text. For TEXT and UNSETTLED the caller keeps the text."""
    cdef int tag = listed_as(rule, cell.at, cell.end - cell.at)
    if tag != NOT_LISTED:
        return tag
    if rule.form == FORM_TEXT:
        return TEXT
    if rule.form == FORM_NUMBER:
        tag = number_in(rule, cell, word)
        if sc_unlikely(tag == UNFIT) and rule.currency.size:
            tag = amount_in(rule, cell, word)
    else:
        tag = UNFIT if rule.form == FORM_OTHER else time_in(rule, cell, word)
        if tag == UNFIT and rule.form == FORM_EPOCH_OR_ISO and not rule.usual_time.size:
            tag = number_in(rule, cell, word)
    return UNSETTLED if tag == UNFIT else tag


cdef inline int json_number_in(const Rule* rule, Cursor cell, int64_t* word) noexcept nogil:
    cdef Numeral number
    if not read_numeral(cell.at, cell.end, c".", &number):
        return DOUBTED
    cdef int tag = number_of(&number, word)
    if sc_unlikely(rule.form >= FORM_FORMATTED):
        return value_in(rule, cell, word) if tag == INT and not number.is_negative else DOUBTED
    return DOUBTED if tag == UNFIT else tag


cdef inline Cursor written_out(char* start, char* end) noexcept nogil:
    memset(end, 0, 8)  # numbers are read eight bytes at a time
    return Cursor(start, end)


cdef inline int delimited_value_in(const Rule* rule, Cursor* cell, char* room, int64_t* word) noexcept nogil:
    """Narrows the cell to its text, which it may write out in `room`."""
    cdef const char* start = cell.at
    while start < cell.end and start[0] == c" ":
        start += 1
    cdef bint is_quoted = start < cell.end and start[0] == c'"'
    if is_quoted:
        cell[0] = Cursor(start + 1, cell.end - 1)
        if memchr(cell.at, c'"', cell.end - cell.at):
            cell[0] = written_out(room, undoubled(cell[0], room))
    cdef Cursor inner = trimmed(cell[0])
    if not (is_quoted and rule.keeps_spaces):
        cell[0] = inner
    elif listed_as(rule, inner.at, inner.end - inner.at) == DOUBTED:
        return DOUBTED
    return value_in(rule, cell[0], word)


cdef inline int64_t keep_text(Buffer* texts, Cursor cell) noexcept nogil:
    """There is room for it and 32 bytes more. A zero follows each text, so all can be checked as one."""
    cdef char* out = texts.data + texts.size
    cdef Py_ssize_t size = cell.end - cell.at
    if sc_unlikely(size > 32):
        memmove(out, cell.at, size)
    else:
        memmove(out, cell.at, 32)  # a fixed size needs no call
    out[size] = 0
    texts.size += size + 1
    return (out - texts.data) << 32 | size


cdef inline Cursor text_at_spot(const char* text, uint64_t found) noexcept nogil:
    return Cursor(text + (found >> 32), text + (found >> 32) + (<uint32_t>found >> 4))


cdef int value_at_spot(
    const Rule* rule, const char* text, uint64_t found, Buffer* texts, int64_t* word
) noexcept nogil:
    """The tag of a cell that is there. Its text, if that is needed, is added to `texts`."""
    cdef Cursor cell = text_at_spot(text, found)
    cdef char* room = texts.data + texts.size
    cdef int tag, kind = found & 15
    if kind == DELIMITED:
        tag = delimited_value_in(rule, &cell, room, word)
    elif kind == NUMERAL:
        tag = json_number_in(rule, cell, word)
    elif kind < NUMERAL:
        if kind == ESCAPED:
            cell = written_out(room, unescaped(cell, room))
        tag = value_in(rule, cell, word)
    elif kind >= AN_OBJECT:
        tag = STRUCT if rule.containers >> kind - AN_OBJECT & 1 else FAILED
    else:
        tag, word[0] = NONE if kind == NULL_WORD else BOOL, kind == TRUE_WORD
    if tag == TEXT or tag == UNSETTLED:
        word[0] = keep_text(texts, cell)
    elif tag == NONE or tag > TEXT:
        word[0] = 0
    return tag


cdef Py_ssize_t read_short_numbers "sc_read_short_numbers"(
    const void* cell_rule, const char* text, const uint64_t* spots, Py_ssize_t count, uint8_t* tags,
    int64_t* words, int64_t* others,
) noexcept nogil:
    """Lists and counts the rows whose cells are anything else."""
    cdef const Rule* rule = <const Rule*>cell_rule
    cdef bint as_float = rule.as_float
    cdef uint32_t kinds = (rule.form < FORM_FORMATTED) << NUMERAL
    cdef char mark = rule.mark  # a point, wherever there are numerals
    cdef Py_ssize_t row, quotes, left = 0
    cdef Cursor cell
    cdef int tag
    if rule.takes_any_number:
        kinds |= 1 << DELIMITED | 1 << EXACT
    for row in range(count):
        cell, tag = text_at_spot(text, spots[row]), UNFIT
        if kinds >> (spots[row] & 15) & 1:
            quotes = cell.at[0] == c'"'
            tag = read_short_number(
                cell.at + quotes, cell.end - cell.at - 2 * quotes, mark, as_float, words + row
            )
        tags[row] = tag
        if sc_unlikely(tag == UNFIT):
            others[left], left = row, left + 1
    return left
