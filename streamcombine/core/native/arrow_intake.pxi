# Arrow columns to the columns of a block, without the GIL. Each function returns None if a cell
# is invalid or unusual; the caller then reads those rows as Python objects, and so reports any error.

cdef Cell SHORT_MASKS[16]  # the bytes of a cell that text of each size fills
memset(SHORT_MASKS, 0, sizeof(SHORT_MASKS))
for _size in range(16):
    memset(&SHORT_MASKS[<int>_size], 0xFF, _size)


cdef int fill_text_keys(
    Keys keys, const ArrayView* array, Py_ssize_t start, Py_ssize_t count
) except -1 nogil:
    """For text without nulls. Where 16 bytes can be read, masking them avoids a branch on the size."""
    cdef ArrayView local = array[0]
    cdef const char* text = local.text[0]
    cdef Cell* cells = keys.cells()
    cdef int64_t first = local.offset + start, begin = signed_at(&local, first), end
    cdef const char* ends = local.data + local.width * (first + 1)
    cdef int64_t safe_until = signed_at(&local, first + count) - 16
    cdef uint64_t size
    cdef Py_ssize_t at
    for at in range(count):
        end = <int32_t>sc_load32(ends + 4 * at) if local.width == 4 else <int64_t>sc_load64(ends + 8 * at)
        size = end - begin
        if size < 16 and begin <= safe_until:
            cells[at].low = sc_load64(text + begin) & SHORT_MASKS[size].low
            cells[at].high = sc_load64(text + begin + 8) & SHORT_MASKS[size].high | size << 56
        elif size < MAX_KEY_BYTES:
            set_text(cells + at, &keys.arena, text + begin, size)
        else:
            return False
        begin = end
    return True


cdef int fill_view_keys(
    Keys keys, const ArrayView* array, Py_ssize_t start, Py_ssize_t count
) except -1 nogil:
    """For text views without nulls. A view holds up to 12 bytes itself, after its size."""
    cdef const char* view = array.data + 16 * (array.offset + start)
    cdef Cell* cells = keys.cells()
    cdef uint64_t size
    cdef Py_ssize_t at
    for at in range(count):
        size = sc_load32(view)
        if size <= 12:
            cells[at].low = sc_load64(view + 4) & SHORT_MASKS[size].low
            cells[at].high = sc_load32(view + 12) & SHORT_MASKS[size].high | size << 56
        elif size < MAX_KEY_BYTES:
            set_text(cells + at, &keys.arena, array.text[sc_load32(view + 8)] + sc_load32(view + 12), size)
        else:
            return False
        view += 16
    return True


cdef int fill_coded_keys(
    Keys keys, const ArrayView* codes, Keys entries, Py_ssize_t start, Py_ssize_t count
) except -1 nogil:
    """For dictionary codes without nulls, given the key of each entry."""
    cdef ArrayView local = codes[0]
    cdef uint64_t code, mask = ~<uint64_t>0 >> (64 - 8 * local.width if local.form == UNSIGNED else 0)
    cdef Py_ssize_t at
    keys.kinds = entries.kinds
    for at in range(count):
        code = signed_at(&local, local.offset + start + at) & mask
        if code >= <uint64_t>entries.length:
            return False
        keys.append_cell(entries.cells() + code, entries.arena.data)
    return True


cdef int fill_keys(
    Keys keys, const ArrayView** arrays, Py_ssize_t width, bint composite, Py_ssize_t start, Py_ssize_t count
) except -1 nogil:
    cdef Kinds kinds = Kinds(0, 0)
    cdef Py_ssize_t at, part
    cdef size_t mark
    cdef int64_t word = 0
    cdef const char* text = NULL
    cdef int tag = NONE
    for at in range(count):
        kinds.position, mark = 0, keys.arena.size
        if composite:
            pack_head(&keys.arena, TUPLE, width)
        for part in range(width):
            tag = array_cell(arrays[part], start + at, &word, &text)
            if tag == UNFIT or tag == TEXT and <uint64_t>word + keys.arena.size - mark >= MAX_KEY_BYTES:
                return False
            if composite:
                pack_item(&keys.arena, &kinds, tag, word, text)
        if composite:
            set_packed(keys.cells() + at, &keys.arena, mark)
        elif tag == TEXT:
            set_text(keys.cells() + at, &keys.arena, text, word)
        else:
            set_scalar(keys.cells() + at, tag, word)
            note_kind(&kinds, tag)
    keys.kinds = kinds.seen
    return True


cdef Keys arrow_keys(list columns, bint composite, Py_ssize_t start, Py_ssize_t count):
    cdef const ArrayView* arrays[255]
    cdef Py_ssize_t width = len(columns), part
    cdef bint filled
    if width >= 255 or not composite and width != 1:
        return None
    for part in range(width):
        arrays[part] = &(<ArrowColumn>columns[part]).array
        if not (<ArrowColumn>columns[part]).is_readable(start, count):
            return None
    if not composite and is_plain(arrays[0], INT):
        return keys_of_words(arrays[0].data + 8 * (arrays[0].offset + start), count)
    cdef Keys keys = new_keys(count), entries = None
    cdef bint simple = not composite and not arrays[0].validity
    if simple and arrays[0].dictionary and 0 < arrays[0].dictionary.length <= count:
        entries = arrow_keys([(<ArrowColumn>columns[0]).dictionary], False, 0, arrays[0].dictionary.length)
    with nogil:
        if entries is not None:
            filled = fill_coded_keys(keys, arrays[0], entries, start, count)
        elif simple and arrays[0].form == OFFSETS:
            filled = fill_text_keys(keys, arrays[0], start, count)
        elif simple and arrays[0].form == VIEWS:
            filled = fill_view_keys(keys, arrays[0], start, count)
        else:
            filled = fill_keys(keys, arrays, width, composite, start, count)
    keys.length = count
    return keys if filled else None


cdef inline int tag_in_role(int role, int tag, int64_t row, int64_t* word, const char* text) noexcept nogil:
    if tag == NONE or tag == UNFIT:
        return tag
    if role == AS_PRESENT or role == AS_HASHED:
        word[0] = 1 if role == AS_PRESENT else hash_item(tag, word[0], text)
        return INT
    if needs_number(role):
        return INT if tag == INT or tag == BOOL else FLOAT if tag == FLOAT and role != AS_INTEGER else UNFIT
    if tag == TEXT:
        word[0] = row
        return OBJECT
    return tag


cdef Values arrow_values(ArrowColumn column, int role, Py_ssize_t start, Py_ssize_t count):
    cdef const ArrayView* array = &column.array
    cdef Values values = new_values(count)
    cdef const char* text = NULL
    cdef Py_ssize_t at
    cdef int tag = array.tag
    cdef bint takes_words = role == AS_ANY or keeps_numbers(role)
    values.objects = column
    if role == AS_SIDED or not column.is_readable(start, count):
        return None
    with nogil:
        if takes_words and (is_plain(array, INT) or is_plain(array, FLOAT) and role != AS_INTEGER):
            memset(values.tags(), tag, count)
            memcpy(values.words(), array.data + 8 * (array.offset + start), 8 * count)
        else:
            for at in range(count):
                tag = array_cell(array, start + at, values.words() + at, &text)
                tag = tag_in_role(role, tag, start + at, values.words() + at, text)
                if tag == UNFIT:
                    break
                values.tags()[at] = tag
    return None if tag == UNFIT else values


cdef Ints arrow_times(
    ArrowColumn column, Timestamps timestamps, int64_t horizon, Py_ssize_t start, Py_ssize_t count
):
    cdef Ints times = new_ints(count)
    cdef const char* text = NULL
    cdef Py_ssize_t at
    cdef int64_t word, time = 0
    cdef int tag
    if not column.is_readable(start, count):
        return None
    with nogil:
        for at in range(count):
            tag = array_cell(&column.array, start + at, &word, &text)
            if tag == TEXT:
                with gil:
                    tag = unbox_moment(column[start + at], &word)
            time = timestamps.of_word(tag, word)
            if time == BEGIN or time > horizon:
                break
            times.items()[at] = time
    return None if time == BEGIN or time > horizon else times
