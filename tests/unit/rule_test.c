/* The language of fault rules. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>
#include <infiniband/verbs.h>

#include "base/quantity.h"
#include "base/timer.h"
#include "lab/faults/rule.h"

static struct vb_rules rules;
static struct vb_text complaint;

static bool parse_bytes(const char *text, size_t size)
{
	rules.count = 0;
	complaint = (struct vb_text){ 0 };
	return vb_rules_parse(&rules, text, size, "f", false, &complaint);
}

static const struct vb_rule *parse(const char *text)
{
	if (!parse_bytes(text, strlen(text)))
		fail_msg("%s", complaint.chars);
	return rules.at;
}

static void refuses(const char *text, const char *cause)
{
	assert_false(parse_bytes(text, strlen(text)));
	if (!strstr(complaint.chars, cause))
		fail_msg("'%s' lacks '%s'", complaint.chars, cause);
}

static void selectors_are_read(void **state)
{
	const struct vb_rule *rule = parse("fail call=ibv_reg_mr nth=3 errno=EPERM");

	assert_true(rule->action == VB_ACTION_FAIL && rule->events == VB_BIT(VB_CALL_ibv_reg_mr));
	assert_true(rule->nth == 3 && rule->count == 1 && rule->outcome == EPERM);
	rule = parse("error op=write,read status=IBV_WC_REM_ACCESS_ERR nth=2 every=5 qp=0x11");
	assert_true(rule->events == (VB_BIT(VB_WORK_WRITE) | VB_BIT(VB_WORK_READ)));
	assert_true(rule->outcome == IBV_WC_REM_ACCESS_ERR && !rule->count && rule->qpn == 17);
	rule = parse("delay packet=drep by=1.5ms after=2s for=1min rate=0.5% peer=10.0.0.2");
	assert_true(rule->by == 1500000 && rule->after == 2 * VB_SECOND);
	assert_true(rule->lasting == 60 * VB_SECOND && rule->rate > 0.00499 &&
		    rule->rate < 0.00501);
	assert_memory_equal(rule->peer_gid, "\0\0\0\0\0\0\0\0\0\0\xff\xff\x0a\0\0\x02", 16);
	rule = parse("QP_FATAL Env=Rank:a peer=7");
	assert_true(rule->action == VB_ACTION_QP_FATAL && rule->peer_lid == 7);
	assert_string_equal(rule->variable, "Rank=a");
}

static void mistakes_are_named(void **state)
{
	refuses("drop", "'drop' needs packet=: the choices are req,");
	refuses("delay packet=req", "'delay' needs by=: it takes a time");
	refuses("drop packet", "'packet' needs a value");
	refuses("drop packet=req,", "packet cannot be 'req,'");
	refuses("drop packet=req by=1s", "'by' is not a selector of drop");
	refuses("drop packet=req nth=1 nth=2", "'nth' is given twice");
	refuses("drop packet=req nth=0", "nth cannot be '0'");
	refuses("drop packet=req nth=-1", "nth cannot be '-1'");
	refuses("drop packet=req nth=99999999999999999999", "nth cannot be");
	refuses("drop packet=req rate=0.02", "a percentage with its sign");
	refuses("drop packet=req rate=0,5%", "rate cannot be '0,5%'");
	refuses("drop packet=req rate=101%", "rate cannot be");
	refuses("drop packet=req qp=5", "belong to no QP");
	refuses("disconnect after=2", "a time with its unit");
	refuses("disconnect peer=host", "an IP address");
	refuses("disconnect env=RANK", "NAME=VALUE");
	refuses("disconnect env=RANK=\"1\"", "no quotes or backslashes");
	refuses("disconnect program=a,b", "one program's name");
	refuses("error op=write status=SUCCESS", "the choices are LOC_LEN_ERR");
	refuses("error op=recv status=REM_OP_ERR", "a receive cannot fail with 'REM_OP_ERR'");
}

static void files_may_be_untidy(void **state)
{
	static const char wide[] = "\xff\xfeq\0p\0-\0f\0a\0t\0a\0l\0\r\0\n\0";

	parse("\xef\xbb\xbf# a; b\r\n\r\n\tDROP\xc2\xa0 packet = req , rep rate=2 % # "
	      "c\rqp-fatal;disconnect");
	assert_int_equal(rules.count, 3);
	assert_string_equal(rules.at[0].text, "DROP packet=req,rep rate=2%");
	assert_true(parse_bytes(wide, sizeof(wide) - 1) && rules.count == 1);
	assert_true(parse_bytes(wide + 2, sizeof(wide) - 3) && rules.count == 1);
	assert_string_equal(parse("\033[32mqp-fatal\033[0m\r\r\n")->text, "qp-fatal");
	assert_string_equal(parse("qp-fatal program=caf\xe9 # \xfc")->program, "caf\xe9");
	refuses("disconnect env=RANK=\u201c1\u201d", "no quotes");
	refuses("qp-\afatal", "bad rule 'qp-?fatal'");
	refuses("qp-fatal\r\n\r\nqp-fatal; qp-fatal\rqp-fatal\nwhat", "f:5: bad rule 'what'");
}

static void sizes_are_bounded(void **state)
{
	char text[(VB_MAX_RULES + 1) * 9 + 1] = "";

	for (size_t i = 0; i <= VB_MAX_RULES; i++)
		memcpy(text + 9 * i, "qp-fatal\n", 10);
	refuses(text, "f:65: bad rule 'qp-fatal': there may be at most 64 rules");
	memset(text, 'x', sizeof(text) - 1);
	refuses(text, "at most 254 characters");
}

static void quantities_have_units(void **state)
{
	uint64_t amount;

	assert_true(vb_parse_size("64k", &amount) && amount == 65536);
	assert_true(vb_parse_size("1.5MiB", &amount) && amount == 1572864);
	assert_true(vb_parse_size("0", &amount) && amount == 0);
	assert_false(vb_parse_size("M", &amount) || vb_parse_size("99999999999G", &amount));
	assert_true(vb_parse_duration("0.25", VB_SECOND, &amount) && amount == 250000000);
	assert_true(vb_parse_number("0xfF", &amount) && amount == 255);
	assert_false(vb_parse_number("0x", &amount) || vb_parse_number("1f", &amount));
	assert_true(vb_parse_number("010", &amount) && amount == 10);
	assert_true(vb_parse_number("18446744073709551615", &amount) && amount == UINT64_MAX);
	assert_false(vb_parse_number("18446744073709551616", &amount));
}

static void quantities_are_plain_digits(void **state)
{
	static const char *const words[] = { "",    ".",   " 1",  "+1",	   "-1",
					     "1e3", "inf", "nan", "1.2.3", "0x1p3" };
	uint64_t amount;

	for (size_t i = 0; i < VB_COUNT(words); i++)
		assert_false(vb_parse_number(words[i], &amount) ||
			     vb_parse_size(words[i], &amount));
}

/* Turkish has a decimal comma, and another lower case for I. */
static void the_programs_locale_changes_nothing(void **state)
{
	char folder[] = "/tmp/verbatim-locale-XXXXXX", command[128];
	uint64_t amount;

	assert_non_null(mkdtemp(folder));
	snprintf(command, sizeof(command), "localedef -i tr_TR -f ISO-8859-9 %s/tr_TR", folder);
	setenv("LOCPATH", folder, true);
	/* NOLINTBEGIN(cert-env33-c) */
	bool is_set = !system(command) && setlocale(LC_ALL, "tr_TR");

	snprintf(command, sizeof(command), "rm -r %s", folder);
	assert_int_equal(system(command), 0);
	/* NOLINTEND(cert-env33-c) */
	if (!is_set)
		skip();
	assert_true(vb_parse_size("1.5KIB", &amount) && amount == 1536);
	assert_false(vb_parse_size("1,5K", &amount));
	parse("error op=send status=ibv_wc_rem_op_err after=0.5MIN");
	assert_true(rules.at[0].after == 30 * VB_SECOND);
	setlocale(LC_ALL, "C");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(selectors_are_read),
		cmocka_unit_test(mistakes_are_named),
		cmocka_unit_test(files_may_be_untidy),
		cmocka_unit_test(sizes_are_bounded),
		cmocka_unit_test(quantities_have_units),
		cmocka_unit_test(quantities_are_plain_digits),
		cmocka_unit_test(the_programs_locale_changes_nothing),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
