#include "tests/nicsim/journal.h"

#include <err.h>

#include "tests/nicsim/support.h"

FILE *journal_next(struct journal *journal)
{
	if (!journal->stream)
		journal->stream = open_memstream(&journal->text, &journal->bytes);
	if (!journal->stream)
		err(EXIT_OWN_FAILURE, "cannot start a journal");
	if (journal->count++)
		fputc(',', journal->stream);
	return journal->stream;
}

const char *journal_text(struct journal *journal)
{
	if (!journal->stream)
		return "";
	fflush(journal->stream);
	return journal->text;
}
