/* The words of a topology file, for its parser. */
#ifndef VB_SUBNET_TOPOLOGY_TEXT_H
#define VB_SUBNET_TOPOLOGY_TEXT_H

#include <stdbool.h>
#include <stdint.h>

/* For a file that was copied out of a manual or a web page. */
void vb_straighten_quotes(char *text);

/* Each of these skips blanks, and moves *at past what it asks for only if that is there. */
bool vb_scan_char(char **at, char wanted);
bool vb_scan_word(char **at, const char *word); /* in any letter case */
/* Base 10 also takes 0x numbers. */
bool vb_scan_number(char **at, int base, uint64_t *value);
/* Terminates the string in place. If `to_last`, it may hold quotes, and runs to the line's last. */
char *vb_scan_quoted(char **at, bool to_last);

/* Whether only a comment is left. */
bool vb_scan_at_end(char **at);
void vb_scan_skip_word(char **at);

#endif
