# Collect, Largest and exact quantiles, whose states are lists. Largest(by=) has two items for each entry.

cdef inline int make_item_room(Items* items, size_t needed, size_t most) except -1 nogil:
    if needed <= items.capacity:
        return 0
    cdef size_t capacity = min(max(needed, 2 * <size_t>items.capacity, <size_t>4), max(needed, most))
    cdef int64_t* words = <int64_t*>realloc(items.words, 9 * capacity) if needed <= MOST_ITEMS else NULL
    if words == NULL:
        out_of_memory()
    memmove(words + capacity, words + items.capacity, items.count)
    items.words, items.capacity = words, capacity
    return 0


cdef inline int insert_item(Items* items, size_t at, Lane value) except -1 nogil:
    """There is room for it."""
    cdef int64_t word = owned_word(value)
    if at < items.count:
        memmove(items.words + at + 1, items.words + at, 8 * (items.count - at))
        memmove(item_tags(items) + at + 1, item_tags(items) + at, items.count - at)
    items.words[at], item_tags(items)[at] = word, value.tag
    items.count += 1
    return 0


cdef inline bint is_nan(Lane value) noexcept nogil:
    return value.tag == FLOAT and isnan(sc_real(value.word))


cdef inline int rank_order(Lane a, Lane b) noexcept nogil:
    """As `order_of`, with NaN above every number; 0 where only Python can tell."""
    cdef int order = order_of(a, b)
    if order == IS_UNORDERED:
        return order_of_words(is_nan(a), is_nan(b))
    return 0 if order == IS_UNLIKE else order


cdef inline int tie_order(Lane a, Lane b) noexcept nogil:
    """As `tie_order` of core/ranking.py; 0 where only Python can tell."""
    return IS_EQUAL if a.tag == NONE and b.tag == NONE else rank_order(a, b)


cdef int64_t nth_word(int64_t* words, int64_t count, int64_t rank) noexcept nogil:
    """Hoare's selection, which reorders the words. Its pivots are seeded, so no input is slow for it."""
    cdef int64_t low = 0, high = count - 1, left, right, pivot
    cdef uint64_t chance = SEED_LOW
    while low < high:
        chance = mix(chance + 1)
        left, right, pivot = low, high, words[low + chance % <uint64_t>(high - low + 1)]
        while left <= right:
            while words[left] < pivot:
                left += 1
            while words[right] > pivot:
                right -= 1
            if left <= right:
                words[left], words[right] = words[right], words[left]
                left, right = left + 1, right - 1
        if rank > right and rank < left:
            break
        low, high = (low, right) if rank <= right else (left, high)
    return words[rank]


cdef inline int64_t sortable(int64_t word) noexcept nogil:
    """The word of a float, changed so that it sorts as the float does. This is its own inverse."""
    return word ^ <int64_t>(<uint64_t>(word >> 63) >> 1)


@cython.final
cdef class ListStates(ItemStates):
    cdef size_t stride  # items for each entry

    def __cinit__(self, kernel):
        self.stride = 2 if kernel.pair_names else 1

    cdef object state_of(self, const Items* items):
        if self.stride == 1:
            return [object_of(item_lane(items, at)) for at in range(items.count)]
        return [
            (object_of(item_lane(items, at)), object_of(item_lane(items, at + 1)))
            for at in range(0, items.count, 2)
        ]

    cdef inline int outranks(self, Lane by, Lane value, const Items* items, size_t entry) noexcept nogil:
        """Whether a value goes before an entry of Largest; -1 where only Python can tell."""
        cdef int order = rank_order(by, item_lane(items, entry * self.stride))
        if order == IS_EQUAL and self.stride == 2:
            order = tie_order(item_lane(items, 2 * entry + 1), value)
        return order == IS_GREATER if order else -1

    cdef bint offer(self, Items* items, Lane by, Lane value) except -1 nogil:
        cdef size_t low = 0, high = items.count // self.stride, middle
        cdef bint is_full = high == <size_t>self.keep
        cdef int outranks
        while low < high:
            middle = high - 1 if high == <size_t>self.keep else (low + high) // 2  # most lose to the last
            outranks = self.outranks(by, value, items, middle)
            if outranks < 0:
                return False
            low, high = (low, middle) if outranks else (middle + 1, high)
        if low == <size_t>self.keep:
            return True
        if is_full:
            free_texts(items, items.count - self.stride, items.count)
            items.count -= self.stride
        make_item_room(items, items.count + self.stride, self.stride * <size_t>self.keep)
        insert_item(items, low * self.stride, by)
        if self.stride == 2:
            insert_item(items, 2 * low + 1, value)
        return True

    cdef Py_ssize_t fold_unboxed(self, const BlockPart* part, Py_ssize_t start) except -1 nogil:
        cdef Py_ssize_t at
        cdef Items* items
        cdef Lane value, second = lane(NONE, 0)
        cdef bint prefetches = self.length >= CACHED_KEYS // 8
        for at in range(start, part.count):
            if prefetches and at + LOOKAHEAD < part.count:
                sc_prefetch(self.items(part.rows[at + LOOKAHEAD]))
                items = self.items(part.rows[at + LOOKAHEAD // 2])
                if items.words:
                    sc_prefetch(items.words + items.count)
                    sc_prefetch(item_tags(items) + items.count)
            items, value = self.items(part.rows[at]), part_lane(&part.first, at)
            if value.tag == NONE and self.kind != COLLECT:
                continue
            if self.stride == 2:
                second = part_lane(&part.second, at)
            if items.is_boxed or not is_item(value.tag) or not is_item(second.tag):
                return at
            if self.kind != LARGEST:
                make_item_room(items, items.count + <size_t>1, MOST_ITEMS)
                insert_item(items, items.count, value)
            elif not self.offer(items, value, second):
                return at
        return part.count

    cdef bint merge_items(self, Items* items, const Items* incoming) except -1 nogil:
        cdef size_t at
        cdef Items merged = Items(NULL, 0, 0, False)
        if self.kind != LARGEST or items.count == 0:
            make_item_room(items, <size_t>items.count + incoming.count, 0 if items.count == 0 else MOST_ITEMS)
            for at in range(incoming.count):
                insert_item(items, items.count, item_lane(incoming, at))
            return True
        if not self.interleave(&merged, items, incoming):
            self.clear(&merged)
            return False
        self.clear(items)
        items[0] = merged
        return True

    cdef bint interleave(self, Items* merged, const Items* left, const Items* right) except -1 nogil:
        cdef size_t total = min(<size_t>left.count + right.count, self.stride * <size_t>self.keep)
        cdef size_t left_at = 0, right_at = 0, last = self.stride - 1, part
        cdef int takes_right
        make_item_room(merged, total, 0)
        while merged.count < total:
            takes_right = left_at >= left.count
            if not takes_right and right_at < right.count:
                takes_right = self.outranks(
                    item_lane(right, right_at), item_lane(right, right_at + last), left,
                    left_at // self.stride
                )
            if takes_right < 0:
                return False
            for part in range(self.stride):
                insert_item(
                    merged, merged.count,
                    item_lane(right, right_at + part) if takes_right else item_lane(left, left_at + part),
                )
            left_at, right_at = (
                left_at + self.stride * (1 - takes_right), right_at + self.stride * takes_right
            )
        return True

    cdef object quantile_of(self, const Items* items, Ints scratch, dict known_ranks):
        """EMPTY unless the items are all integers, or all floats other than NaN."""
        cdef const uint8_t* tags = item_tags(items)
        cdef int64_t at, count = items.count, word
        if items.is_boxed or count == 0 or tags[0] not in (INT, FLOAT) or memcmp(tags, tags + 1, count - 1):
            return EMPTY
        reserve(&scratch.buffer, 8 * count)
        for at in range(count):
            if tags[0] == FLOAT and isnan(sc_real(items.words[at])):
                return EMPTY
            scratch.items()[at] = sortable(items.words[at]) if tags[0] == FLOAT else items.words[at]
        if count not in known_ranks:
            known_ranks[count] = self.kernel.ranks(count)
        ranks, found = known_ranks[count], []
        for at in ranks if type(ranks) is list else [ranks]:
            check_range(at, at + 1, count)
            word = nth_word(scratch.items(), count, at)
            found.append(box(tags[0], sortable(word) if tags[0] == FLOAT else word))
        return found if type(ranks) is list else found[0]

    def finish(self, key_at):
        if self.kind != EXACT_QUANTILE:
            return ObjectStates.finish(self, key_at)
        cdef Values results = new_values(self.length)
        cdef Py_ssize_t row
        scratch, known_ranks = new_ints(0), {}
        for row in range(self.length):
            found = self.quantile_of(self.items(row), scratch, known_ranks)
            results.put(row, self.finished(self.state(row), row, key_at) if found is EMPTY else found)
        return results
