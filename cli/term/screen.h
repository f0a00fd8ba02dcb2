/*
 * A text that fills the terminal on standard output, and is redrawn in place. It is on the
 * terminal's alternate screen, so that what was there comes back. For the main thread.
 */
#ifndef RCAP_CLI_TERM_SCREEN_H
#define RCAP_CLI_TERM_SCREEN_H

#include <stdbool.h>

struct screen {
	bool is_open;
	int stderr_fd; /* the real one, while messages are held back; or -1 */
};

/* Whether standard output is a terminal that can redraw, with this job in its foreground. */
bool screen_is_available(void);

/* Until it is closed, messages for the same terminal are held back, or a redraw would wipe them. */
void screen_open(struct screen *screen);
/* Accepts one that is all zeroes. */
void screen_close(struct screen *screen);

/*
 * Draws the text, which has no control characters but newlines. Sentences are wrapped, and rows of
 * a table cut. If it is too long, its longest paragraphs lose their ends, and the first is spared
 * most. A child may call it too.
 */
void screen_draw(const char *text);

#endif
