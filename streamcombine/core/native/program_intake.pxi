# Reading records through a program. Its outputs are whether a record is kept, the key, the timestamp, and
# then the inputs. A record for which it fails is left to `Intake.read`, which calls the functions.

cdef enum:
    RECORD_LANES = 128  # records whose objects stay in the processor's first cache from step to step
    VERDICT = 0
    KEY_OUTPUT = 1
    TIME_OUTPUT = 2
    FIRST_INPUT = 3


@cython.final
cdef class ProgramReader:
    """Moves the lanes of an evaluator into an intake's block."""

    cdef Evaluator evaluator
    cdef list outputs
    cdef Ints key_parts  # the registers of a key that is a tuple; else None
    cdef Ints picks  # the lanes that `where` did not turn away
    cdef Py_ssize_t next_pick, done  # an index into `picks`; the lanes that the intake has counted
    cdef Py_ssize_t run  # lanes to try at once; it follows recent runs, so that a failed try wastes little
    cdef Py_ssize_t kept_lanes  # `picks` holds 0, 1, 2 and so on up to this, which saves rewriting it
    cdef int64_t given_time
    cdef CodedRows coded_rows  # set while rows are folded as they are read

    def __cinit__(self, program, Py_ssize_t capacity, Py_ssize_t inputs):
        self.evaluator = Evaluator(routine_of(program), capacity)
        self.outputs, self.picks, self.run = list(program.outputs), new_ints(capacity), capacity
        if len(self.outputs) != FIRST_INPUT + inputs or program.arguments != 1:
            raise ValueError("this program does not read a record of this plan")
        if type(self.outputs[KEY_OUTPUT]) is tuple:
            self.key_parts = Ints.of(self.outputs[KEY_OUTPUT])

    cdef inline Vector* output(self, Py_ssize_t number) noexcept nogil:
        """NULL for a tuple."""
        cdef int64_t register = self.evaluator.routine.outputs.items()[number]
        return self.evaluator.vectors + register if register >= 0 else NULL

    cdef int begin(self, Intake intake, bint for_columns) except -1:
        if intake.timed and intake.time_reader is None:
            self.given_time = intake.given_time()
        self.evaluator.read_globals(for_columns)
        return 0

    cdef void pick(self, Py_ssize_t count) noexcept nogil:
        cdef Vector verdicts = self.output(VERDICT)[0]
        cdef int64_t* picks = self.picks.items()
        cdef Py_ssize_t at, picked = 0
        cdef bint is_fixed = self.evaluator.is_fixed(self.output(VERDICT))
        self.next_pick = self.done = 0
        if count <= self.kept_lanes and verdicts.tag == BOOL and verdicts.words[0]:
            if is_fixed or memcmp(verdicts.words, verdicts.words + 1, 8 * (count - 1)) == 0:
                self.picks.length = count
                return
        for at in range(count):
            picks[picked] = at
            picked += (verdicts.tags[at] != BOOL) | (verdicts.words[at] != 0)
        self.picks.length, self.kept_lanes = picked, count if picked == count else 0

    cdef inline void filter_until(self, Intake intake, Py_ssize_t lane) noexcept nogil:
        intake.filtered += lane - self.done
        intake.position += lane - self.done
        self.done = lane

    cdef Py_ssize_t put_lanes(self, Intake intake, Picks picks) except -1 nogil:
        """Write leading lanes into the room after the block's last row, and give their number."""
        cdef const Vector* verdicts = self.output(VERDICT)
        cdef Py_ssize_t at, first = intake.keys.length
        if intake.keys.objects is not None:
            return 0
        for at in range(0 if verdicts.tag == BOOL else picks.count):
            if verdicts.tags[picks.lanes[at]] != BOOL:
                picks.count = at
                break
        for at in range(intake.input_count):
            if picks.count == 0 or self.output(FIRST_INPUT + at) == NULL:
                return 0
            picks.count = put_values(
                (<InputColumn>intake.input_at(at)).values, first, (<InputColumn>intake.input_at(at)).role,
                self.output(FIRST_INPUT + at), picks,
            )
        if intake.time_reader is not None:
            picks.count = put_times(
                intake.times.items() + first, intake.timestamps, intake.horizon,
                self.output(TIME_OUTPUT), picks
            )
        elif intake.timed:
            for at in range(picks.count):
                intake.times.items()[first + at] = self.given_time
        if self.has_coded_keys():
            return self.put_rows_of_keys(intake.keys, picks)
        return self.put_key_lanes(intake.keys, picks)

    cdef inline bint has_coded_keys(self) noexcept nogil:
        if self.coded_rows is None or self.key_parts is not None:
            return False
        return self.output(KEY_OUTPUT).codes != NULL

    cdef Py_ssize_t put_rows_of_keys(self, Keys keys, Picks picks) except -1 nogil:
        """Each cell gets its key's row in the table, in the place of the key."""
        cdef int64_t rows[COLUMN_LANES]
        cdef Py_ssize_t at, count = self.coded_rows.look_up(self.output(KEY_OUTPUT), picks, rows)
        cdef Cell* cells = keys.cells() + keys.length
        for at in range(count):
            cells[at].low = rows[at]
        return count

    cdef Py_ssize_t put_key_lanes(self, Keys keys, Picks picks) except -1 nogil:
        if self.key_parts is None:
            return put_keys(keys, self.output(KEY_OUTPUT), picks)
        return put_tuple_keys(
            keys, self.evaluator.vectors, self.key_parts.items(), self.key_parts.length, picks
        )

    cdef Py_ssize_t keep(self, Intake intake, Picks picks) except -1 nogil:
        """Add the rows that `put_lanes` wrote, but no late one. Stops at one that `on_late` must see."""
        cdef Py_ssize_t at, first = intake.keys.length, row = first
        cdef int64_t time, base = intake.first_place + intake.position - self.done
        for at in range(picks.count if intake.numbered else 0):
            intake.places.items()[first + at] = base + picks.lanes[at]
        cdef bint may_be_late = intake.timed and not intake.take_if_on_time(first, picks.count)
        for at in range(picks.count if may_be_late else 0):
            time = intake.times.items()[first + at]
            if not intake.comes_late(time):
                if row != first + at:
                    intake.move_row(first + at, row)
                intake.highest, intake.lowest = max(intake.highest, time), min(intake.lowest, time)
                row += 1
            elif intake.report_late:
                picks.count = at
                break
        intake.keys.length = row if may_be_late else first + picks.count
        intake.late += first + picks.count - intake.keys.length
        if picks.count:
            self.filter_until(intake, picks.lanes[picks.count - 1] + 1)
            intake.filtered -= picks.count
        return picks.count

    cdef bint take_unboxed(self, Intake intake, Py_ssize_t count) except -1 nogil:
        """Take lanes that need no object. True once all are taken; else lane `done` needs Python."""
        cdef Picks picks
        cdef Py_ssize_t tried, taken
        while self.next_pick < self.picks.length:
            tried = min(self.picks.length - self.next_pick, self.run)
            picks = Picks(self.picks.items() + self.next_pick, tried)
            picks.count = self.put_lanes(intake, picks)
            taken = self.keep(intake, picks)
            self.next_pick += taken
            if taken < tried:
                self.run, self.next_pick = taken + 1, self.next_pick + 1
                self.filter_until(intake, picks.lanes[taken])
                return False
            self.run = min(2 * self.run, self.evaluator.capacity)
        self.filter_until(intake, count)
        return True

    cdef object boxed(self, Py_ssize_t number):
        output = self.outputs[number]
        if type(output) is tuple:
            return tuple([self.boxed_register(register) for register in <tuple>output])
        return self.boxed_register(output)

    cdef object boxed_register(self, Py_ssize_t register):
        cdef Lane value = lane_at(self.evaluator.vectors + register, self.done)
        if not has_value(value):
            raise ValueError
        return object_of(value)

    cdef bint take_boxed(self, Intake intake) except -1:
        """Take lane `done` as objects. False leaves it to `Intake.read`, which also words any error."""
        cdef Py_ssize_t number
        cdef int64_t time = self.given_time
        cdef bint encoded
        if self.output(VERDICT).tags[self.done] != BOOL:
            return False
        try:
            key = self.boxed(KEY_OUTPUT)
            encoded = intake.keys.objects is None and intake.keys.encode(key)
            if not encoded:
                hash(key)
                key = canonical(key)
            for number in range(intake.input_count):
                (<InputColumn>intake.inputs[number]).put_value(
                    intake.keys.length, self.boxed(FIRST_INPUT + number)
                )
            if intake.time_reader is not None:
                time = intake.checked_time(self.boxed(TIME_OUTPUT))
        except Exception:
            return False
        if intake.timed and intake.comes_late(time):
            if intake.report_late:
                return False
            intake.late, intake.position = intake.late + 1, intake.position + 1
        else:
            intake.keep(key, encoded, time)
        self.done += 1
        return True

    cdef Py_ssize_t take_records(self, Intake intake, list records) except -1:
        """Take some leading records of the caller's own list, and give their number."""
        cdef Py_ssize_t count = len(records)
        intake.reserve_rows(count)
        self.begin(intake, False)
        self.evaluator.run_on_records(records)
        self.pick(count)
        # Boxing may call a key's __hash__, which could rebind a global that the later lanes have used.
        while not self.take_unboxed(intake, count) and self.take_boxed(intake):
            if self.done < count and self.evaluator.read_globals(False):
                break
        del self.evaluator.pins[:]
        return self.done

    cdef Py_ssize_t take_run(
        self, Intake intake, Columns columns, int64_t start, Py_ssize_t count
    ) except -1 nogil:
        """Take up to a vector's worth of rows, and give their number. The intake has room for them."""
        self.evaluator.run_on_columns(columns, start, count)
        self.pick(count)
        if not self.take_unboxed(intake, count):
            with gil:
                while self.take_boxed(intake) and not self.take_unboxed(intake, count):
                    pass
        self.evaluator.drop_pins()
        return self.done

    cdef Py_ssize_t take_rows(self, Intake intake, Columns columns, int64_t start, int64_t stop) except -1:
        """Take some leading rows, and give their number."""
        cdef int64_t first = start
        cdef Py_ssize_t count = 0, taken = 0
        check_range(start, stop, columns.length)
        check_range(columns.count, self.evaluator.routine.count, columns.count)
        intake.reserve_rows(stop - start)
        self.begin(intake, True)
        with nogil:
            while taken == count and first < stop:
                count = min(stop - first, self.evaluator.capacity)
                taken = self.take_run(intake, columns, first, count)
                first += taken
        return first - start

    cdef Py_ssize_t take_unboxed_rows(
        self, Intake intake, Columns columns, int64_t start, int64_t stop, Folding folding, Py_ssize_t limit
    ) except -1:
        """As `take_rows`, up to the first row that needs an object, or until `folding` holds `limit` rows."""
        cdef int64_t first = start
        cdef Py_ssize_t count
        cdef bint goes_on = intake.keys.objects is None
        check_range(start, stop, columns.length)
        check_range(columns.count, self.evaluator.routine.count, columns.count)
        self.begin(intake, True)
        if folding is not None:
            self.coded_rows = folding.coded_rows
            self.coded_rows.move_to(columns)
            self.evaluator.coded_step = self.evaluator.only_output(KEY_OUTPUT)
        try:
            with nogil:
                while goes_on and first < stop and (folding is None or folding.held() < limit):
                    count = min(stop - first, COLUMN_LANES)
                    self.evaluator.run_on_columns(columns, first, count)
                    self.pick(count)
                    if folding is not None and folding.fold_vectors(self, count):
                        intake.position += count
                        first += count
                    else:
                        goes_on = self.take_unboxed(intake, count)
                        first += self.done
                        if folding is not None:
                            folding.fold_block(self.has_coded_keys())
                    self.evaluator.drop_pins()
        finally:
            self.coded_rows, self.evaluator.coded_step = None, 0
        return first - start
