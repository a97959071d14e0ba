-- MySQL dump 10.13  Distrib 9.7.1, for Linux (x86_64)
--
-- Host: 127.0.0.1    Database: shop
-- ------------------------------------------------------
-- Server version	9.6.0

/*!40101 SET @OLD_CHARACTER_SET_CLIENT=@@CHARACTER_SET_CLIENT */;
/*!40101 SET @OLD_CHARACTER_SET_RESULTS=@@CHARACTER_SET_RESULTS */;
/*!40101 SET @OLD_COLLATION_CONNECTION=@@COLLATION_CONNECTION */;
/*!50503 SET NAMES utf8mb4 */;
/*!40103 SET @OLD_TIME_ZONE=@@TIME_ZONE */;
/*!40103 SET TIME_ZONE='+00:00' */;
/*!40014 SET @OLD_UNIQUE_CHECKS=@@UNIQUE_CHECKS, UNIQUE_CHECKS=0 */;
/*!40014 SET @OLD_FOREIGN_KEY_CHECKS=@@FOREIGN_KEY_CHECKS, FOREIGN_KEY_CHECKS=0 */;
/*!40101 SET @OLD_SQL_MODE=@@SQL_MODE, SQL_MODE='NO_AUTO_VALUE_ON_ZERO' */;
/*!40111 SET @OLD_SQL_NOTES=@@SQL_NOTES, SQL_NOTES=0 */;

--
-- Table structure for table `surehop_inbox`
--

DROP TABLE IF EXISTS `surehop_inbox`;
/*!40101 SET @saved_cs_client     = @@character_set_client */;
/*!50503 SET character_set_client = utf8mb4 */;
CREATE TABLE `surehop_inbox` (
  `consumer` varbinary(255) NOT NULL,
  `message_key` varbinary(255) NOT NULL,
  `handled_at` datetime(6) NOT NULL,
  PRIMARY KEY (`consumer`,`message_key`),
  KEY `by_age` (`consumer`,`handled_at`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_unicode_ci;
/*!40101 SET character_set_client = @saved_cs_client */;

--
-- Dumping data for table `surehop_inbox`
--

LOCK TABLES `surehop_inbox` WRITE;
/*!40000 ALTER TABLE `surehop_inbox` DISABLE KEYS */;
INSERT INTO `surehop_inbox` VALUES (0x6F7264657273,0x30316132643761392D323338622D373663302D383761352D623934353039383032656230,'2027-01-02 18:28:36.038940');
/*!40000 ALTER TABLE `surehop_inbox` ENABLE KEYS */;
UNLOCK TABLES;

--
-- Table structure for table `surehop_inbox_held`
--

DROP TABLE IF EXISTS `surehop_inbox_held`;
/*!40101 SET @saved_cs_client     = @@character_set_client */;
/*!50503 SET character_set_client = utf8mb4 */;
CREATE TABLE `surehop_inbox_held` (
  `id` bigint NOT NULL AUTO_INCREMENT,
  `queue_hash` bigint NOT NULL,
  `key_hash` bigint NOT NULL,
  `copy_hash` bigint NOT NULL,
  `envelope` longblob NOT NULL,
  `body` longblob NOT NULL,
  `held_at` bigint NOT NULL,
  `state` varchar(16) NOT NULL,
  `due_at` bigint DEFAULT NULL,
  `retries` bigint NOT NULL,
  `postponed_at` bigint DEFAULT NULL,
  `runner` bigint DEFAULT NULL,
  `starts` bigint NOT NULL DEFAULT '0',
  `vhost` text NOT NULL,
  `queue` text NOT NULL,
  `ordering_key` text NOT NULL,
  `message_id` text NOT NULL,
  `reason` text,
  PRIMARY KEY (`id`),
  UNIQUE KEY `by_copy` (`queue_hash`,`key_hash`,`copy_hash`),
  KEY `by_key` (`queue_hash`,`key_hash`,`id`),
  KEY `by_due` (`queue_hash`,`state`,`due_at`)
) ENGINE=InnoDB AUTO_INCREMENT=3 DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci;
/*!40101 SET character_set_client = @saved_cs_client */;

--
-- Dumping data for table `surehop_inbox_held`
--

LOCK TABLES `surehop_inbox_held` WRITE;
/*!40000 ALTER TABLE `surehop_inbox_held` DISABLE KEYS */;
INSERT INTO `surehop_inbox_held` VALUES (1,6352700842547823954,2133350976023622326,1727867606494640418,0x7B226964223A2272696368222C2265786368616E6765223A2273686F70222C22726F7574696E675F6B6579223A22676F6F64222C226F72646572696E675F6B6579223A22C3A9222C2270726F70657274696573223A7B22636F6E74656E745F74797065223A226170706C69636174696F6E2F6F637465742D73747265616D222C22636F7272656C6174696F6E5F6964223A22726571756573742D31227D2C2268656164657273223A7B22736D616C6C223A7B2224693136223A2D377D2C2274656E616E74223A225A6FC3AB227D7D,0x00FF0A,1798914517091481,'parked',NULL,0,NULL,NULL,0,'/','stored.ledger','é','rich','fatal: no such account'),(2,6352700842547823954,2133350976023622326,6473451710460362157,0x7B226964223A22626568696E64222C2265786368616E6765223A2273686F70222C22726F7574696E675F6B6579223A22676F6F64222C226F72646572696E675F6B6579223A22C3A9222C2270726F70657274696573223A7B22636F6E74656E745F74797065223A226170706C69636174696F6E2F6F637465742D73747265616D222C22636F7272656C6174696F6E5F6964223A22726571756573742D31227D2C2268656164657273223A7B22736D616C6C223A7B2224693136223A2D377D2C2274656E616E74223A225A6FC3AB227D7D,0x00FF0A,1798914517091481,'behind',NULL,0,NULL,NULL,0,'/','stored.ledger','é','behind',NULL);
/*!40000 ALTER TABLE `surehop_inbox_held` ENABLE KEYS */;
UNLOCK TABLES;

--
-- Table structure for table `surehop_inbox_sagas`
--

DROP TABLE IF EXISTS `surehop_inbox_sagas`;
/*!40101 SET @saved_cs_client     = @@character_set_client */;
/*!50503 SET character_set_client = utf8mb4 */;
CREATE TABLE `surehop_inbox_sagas` (
  `saga` varbinary(255) NOT NULL,
  `saga_key` varbinary(255) NOT NULL,
  `state` mediumtext,
  `version` bigint NOT NULL,
  `timer_key` varchar(255) NOT NULL,
  `started_at` bigint NOT NULL,
  `changed_at` bigint NOT NULL,
  `completed_at` bigint DEFAULT NULL,
  PRIMARY KEY (`saga`,`saga_key`),
  KEY `by_age` (`saga`,`completed_at`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci;
/*!40101 SET character_set_client = @saved_cs_client */;

--
-- Dumping data for table `surehop_inbox_sagas`
--

LOCK TABLES `surehop_inbox_sagas` WRITE;
/*!40000 ALTER TABLE `surehop_inbox_sagas` DISABLE KEYS */;
INSERT INTO `surehop_inbox_sagas` VALUES (0x6F72646572,0x37,'\"waiting\"',1,'saga:b65001e0a250a10277b9593ea498205c',1798914516055495,1798914516076089,NULL);
/*!40000 ALTER TABLE `surehop_inbox_sagas` ENABLE KEYS */;
UNLOCK TABLES;

--
-- Table structure for table `surehop_outbox`
--

DROP TABLE IF EXISTS `surehop_outbox`;
/*!40101 SET @saved_cs_client     = @@character_set_client */;
/*!50503 SET character_set_client = utf8mb4 */;
CREATE TABLE `surehop_outbox` (
  `id` bigint NOT NULL AUTO_INCREMENT,
  `exchange` varchar(255) NOT NULL,
  `routing_key` varchar(255) NOT NULL,
  `body` longblob NOT NULL,
  `message_id` varchar(255) NOT NULL DEFAULT (uuid()),
  `content_type` varchar(255) DEFAULT NULL,
  `headers` mediumtext,
  `properties` text,
  `mandatory` tinyint(1) NOT NULL DEFAULT '1',
  `ordering_key` varchar(255) DEFAULT NULL,
  `deliver_at` datetime(6) DEFAULT NULL,
  `timer_key` varbinary(1020) DEFAULT NULL,
  `created_at` datetime(6) NOT NULL DEFAULT (utc_timestamp(6)),
  `state` enum('pending','taken','retrying','deferred','held','parked') NOT NULL DEFAULT 'pending',
  `attempts` int NOT NULL DEFAULT '0',
  `last_error` text,
  `key_hash` bigint DEFAULT NULL,
  `waits_for` bigint NOT NULL DEFAULT '0',
  `size` bigint GENERATED ALWAYS AS (((length(`body`) + coalesce(length(`headers`),0)) + coalesce(length(`properties`),0))) STORED,
  `timer_id` varbinary(1020) GENERATED ALWAYS AS (if((`deliver_at` is null),NULL,`message_id`)) STORED,
  PRIMARY KEY (`id`),
  KEY `by_state` (`state`,`waits_for`,`deliver_at`,`id`,`size`),
  KEY `by_key` (`key_hash`,`id`),
  KEY `by_timer_id` (`timer_id`),
  KEY `by_timer_key` (`timer_key`)
) ENGINE=InnoDB AUTO_INCREMENT=4 DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci;
/*!40101 SET character_set_client = @saved_cs_client */;

--
-- Dumping data for table `surehop_outbox`
--

LOCK TABLES `surehop_outbox` WRITE;
/*!40000 ALTER TABLE `surehop_outbox` DISABLE KEYS */;
INSERT INTO `surehop_outbox` (`id`, `exchange`, `routing_key`, `body`, `message_id`, `content_type`, `headers`, `properties`, `mandatory`, `ordering_key`, `deliver_at`, `timer_key`, `created_at`, `state`, `attempts`, `last_error`, `key_hash`, `waits_for`) VALUES (-5653874840643718345,'','stored.jobs',0x6F6C64,'01a2d7a9-2339-7666-855b-33452c65358c',NULL,NULL,NULL,1,NULL,'2027-01-03 18:28:35.796487',0x6469676573743AC3A9,'2027-01-02 18:28:35.796487','pending',0,NULL,NULL,0),(2,'','stored.orders',0x37,'01a2d7a9-2463-712e-91d1-ae716012ae98','application/json','{\"surehop-saga-key\":\"7\",\"surehop-saga-timeout\":\"saga:b65001e0a250a10277b9593ea498205c\"}',NULL,1,NULL,'2027-01-03 18:28:36.090642',0x736167613A6236353030316530613235306131303237376239353933656134393832303563,'2027-01-02 18:28:36.090642','pending',0,NULL,NULL,0);
/*!40000 ALTER TABLE `surehop_outbox` ENABLE KEYS */;
UNLOCK TABLES;

--
-- Table structure for table `surehop_outbox_backfills`
--

DROP TABLE IF EXISTS `surehop_outbox_backfills`;
/*!40101 SET @saved_cs_client     = @@character_set_client */;
/*!50503 SET character_set_client = utf8mb4 */;
CREATE TABLE `surehop_outbox_backfills` (
  `name` varbinary(600) NOT NULL,
  `started_at` bigint NOT NULL,
  `conditions` mediumtext NOT NULL,
  `rate` bigint DEFAULT NULL,
  `state` mediumtext NOT NULL,
  `key_range` mediumtext,
  `rows_read` bigint NOT NULL DEFAULT '0',
  `rows_sent` bigint NOT NULL DEFAULT '0',
  `estimate` bigint NOT NULL,
  `marks` bigint NOT NULL DEFAULT '0',
  `waits_for` mediumtext,
  `problem` mediumtext,
  PRIMARY KEY (`name`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci;
/*!40101 SET character_set_client = @saved_cs_client */;

--
-- Dumping data for table `surehop_outbox_backfills`
--

LOCK TABLES `surehop_outbox_backfills` WRITE;
/*!40000 ALTER TABLE `surehop_outbox_backfills` DISABLE KEYS */;
/*!40000 ALTER TABLE `surehop_outbox_backfills` ENABLE KEYS */;
UNLOCK TABLES;

--
-- Table structure for table `surehop_outbox_fired`
--

DROP TABLE IF EXISTS `surehop_outbox_fired`;
/*!40101 SET @saved_cs_client     = @@character_set_client */;
/*!50503 SET character_set_client = utf8mb4 */;
CREATE TABLE `surehop_outbox_fired` (
  `id` bigint NOT NULL AUTO_INCREMENT,
  `timer_key` varbinary(1020) NOT NULL,
  `fired_at` bigint NOT NULL,
  PRIMARY KEY (`id`),
  KEY `by_key` (`timer_key`),
  KEY `by_age` (`fired_at`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci;
/*!40101 SET character_set_client = @saved_cs_client */;

--
-- Dumping data for table `surehop_outbox_fired`
--

LOCK TABLES `surehop_outbox_fired` WRITE;
/*!40000 ALTER TABLE `surehop_outbox_fired` DISABLE KEYS */;
/*!40000 ALTER TABLE `surehop_outbox_fired` ENABLE KEYS */;
UNLOCK TABLES;

--
-- Table structure for table `surehop_outbox_lease`
--

DROP TABLE IF EXISTS `surehop_outbox_lease`;
/*!40101 SET @saved_cs_client     = @@character_set_client */;
/*!50503 SET character_set_client = utf8mb4 */;
CREATE TABLE `surehop_outbox_lease` (
  `id` int NOT NULL,
  `token` bigint NOT NULL,
  `holder` text NOT NULL,
  `expires_at` datetime(6) NOT NULL,
  PRIMARY KEY (`id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci;
/*!40101 SET character_set_client = @saved_cs_client */;

--
-- Dumping data for table `surehop_outbox_lease`
--

LOCK TABLES `surehop_outbox_lease` WRITE;
/*!40000 ALTER TABLE `surehop_outbox_lease` DISABLE KEYS */;
INSERT INTO `surehop_outbox_lease` VALUES (1,1798914514331149,'outbox-relay surehop_outbox (pid 32273)','2027-01-02 18:28:39.604579');
/*!40000 ALTER TABLE `surehop_outbox_lease` ENABLE KEYS */;
UNLOCK TABLES;

--
-- Table structure for table `surehop_outbox_log`
--

DROP TABLE IF EXISTS `surehop_outbox_log`;
/*!40101 SET @saved_cs_client     = @@character_set_client */;
/*!50503 SET character_set_client = utf8mb4 */;
CREATE TABLE `surehop_outbox_log` (
  `id` int NOT NULL,
  `token` bigint NOT NULL,
  `origin` text NOT NULL,
  `captured` mediumtext NOT NULL,
  `resume_at` bigint NOT NULL,
  `last_change` text NOT NULL,
  `read_up_to` datetime(6) NOT NULL,
  `stopped` mediumtext,
  PRIMARY KEY (`id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci;
/*!40101 SET character_set_client = @saved_cs_client */;

--
-- Dumping data for table `surehop_outbox_log`
--

LOCK TABLES `surehop_outbox_log` WRITE;
/*!40000 ALTER TABLE `surehop_outbox_log` DISABLE KEYS */;
/*!40000 ALTER TABLE `surehop_outbox_log` ENABLE KEYS */;
UNLOCK TABLES;

--
-- Table structure for table `surehop_outbox_schedules`
--

DROP TABLE IF EXISTS `surehop_outbox_schedules`;
/*!40101 SET @saved_cs_client     = @@character_set_client */;
/*!50503 SET character_set_client = utf8mb4 */;
CREATE TABLE `surehop_outbox_schedules` (
  `id` bigint NOT NULL AUTO_INCREMENT,
  `name` varbinary(200) NOT NULL,
  `cron` varchar(255) DEFAULT NULL,
  `zone` varchar(255) NOT NULL DEFAULT 'UTC',
  `every_ms` bigint DEFAULT NULL,
  `catch_up` bigint NOT NULL DEFAULT '1',
  `exchange` varchar(255) NOT NULL,
  `routing_key` varchar(255) NOT NULL,
  `body` longblob NOT NULL,
  `content_type` varchar(255) DEFAULT NULL,
  `headers` mediumtext,
  `properties` mediumtext,
  `mandatory` tinyint(1) NOT NULL DEFAULT '1',
  `ordering_key` varchar(255) DEFAULT NULL,
  `paused` tinyint(1) NOT NULL DEFAULT '0',
  `run_at` bigint DEFAULT NULL,
  `version` bigint NOT NULL DEFAULT '0',
  `look_at` bigint DEFAULT '0',
  `timing_hash` bigint DEFAULT NULL,
  `whole_hash` bigint DEFAULT NULL,
  `last_run` bigint DEFAULT NULL,
  `timed_since` bigint NOT NULL DEFAULT (timestampdiff(MICROSECOND,TIMESTAMP'1970-01-01 00:00:00',utc_timestamp(6))),
  `done_until` bigint NOT NULL DEFAULT (timestampdiff(MICROSECOND,TIMESTAMP'1970-01-01 00:00:00',utc_timestamp(6))),
  PRIMARY KEY (`id`),
  UNIQUE KEY `name` (`name`),
  KEY `by_look` (`look_at`)
) ENGINE=InnoDB AUTO_INCREMENT=2 DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci;
/*!40101 SET character_set_client = @saved_cs_client */;

--
-- Dumping data for table `surehop_outbox_schedules`
--

LOCK TABLES `surehop_outbox_schedules` WRITE;
/*!40000 ALTER TABLE `surehop_outbox_schedules` DISABLE KEYS */;
INSERT INTO `surehop_outbox_schedules` VALUES (1,0x7469636B,NULL,'UTC',2000,1,'','stored.jobs',0x7469636B,NULL,'{\"tenant\":\"Zoë\"}',NULL,1,NULL,0,NULL,3013012541981205382,1798914520625000,2888363337065071151,8585548711362086487,1798914518625000,1798914516625746,1798914518634787);
/*!40000 ALTER TABLE `surehop_outbox_schedules` ENABLE KEYS */;
UNLOCK TABLES;

--
-- Table structure for table `surehop_outbox_schema`
--

DROP TABLE IF EXISTS `surehop_outbox_schema`;
/*!40101 SET @saved_cs_client     = @@character_set_client */;
/*!50503 SET character_set_client = utf8mb4 */;
CREATE TABLE `surehop_outbox_schema` (
  `version` int NOT NULL,
  PRIMARY KEY (`version`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_unicode_ci;
/*!40101 SET character_set_client = @saved_cs_client */;

--
-- Dumping data for table `surehop_outbox_schema`
--

LOCK TABLES `surehop_outbox_schema` WRITE;
/*!40000 ALTER TABLE `surehop_outbox_schema` DISABLE KEYS */;
INSERT INTO `surehop_outbox_schema` VALUES (1),(2);
/*!40000 ALTER TABLE `surehop_outbox_schema` ENABLE KEYS */;
UNLOCK TABLES;

--
-- Table structure for table `surehop_outbox_sent`
--

DROP TABLE IF EXISTS `surehop_outbox_sent`;
/*!40101 SET @saved_cs_client     = @@character_set_client */;
/*!50503 SET character_set_client = utf8mb4 */;
CREATE TABLE `surehop_outbox_sent` (
  `id` bigint NOT NULL AUTO_INCREMENT,
  `message_id` varbinary(1020) NOT NULL,
  `exchange` varchar(255) NOT NULL,
  `routing_key` varchar(255) NOT NULL,
  `sent_at` datetime(6) NOT NULL,
  PRIMARY KEY (`id`),
  KEY `by_message_id` (`message_id`),
  KEY `by_sent_at` (`sent_at`)
) ENGINE=InnoDB AUTO_INCREMENT=3 DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci;
/*!40101 SET character_set_client = @saved_cs_client */;

--
-- Dumping data for table `surehop_outbox_sent`
--

LOCK TABLES `surehop_outbox_sent` WRITE;
/*!40000 ALTER TABLE `surehop_outbox_sent` DISABLE KEYS */;
INSERT INTO `surehop_outbox_sent` VALUES (1,0x676F6E65,'','stored.jobs','2027-01-02 18:28:36.145836'),(2,0x7363686564756C653A7469636B40323032372D30312D30325431383A32383A33382E3632355A,'','stored.jobs','2027-01-02 18:28:38.777251');
/*!40000 ALTER TABLE `surehop_outbox_sent` ENABLE KEYS */;
UNLOCK TABLES;

--
-- Table structure for table `surehop_outbox_sent_keys`
--

DROP TABLE IF EXISTS `surehop_outbox_sent_keys`;
/*!40101 SET @saved_cs_client     = @@character_set_client */;
/*!50503 SET character_set_client = utf8mb4 */;
CREATE TABLE `surehop_outbox_sent_keys` (
  `id` bigint NOT NULL AUTO_INCREMENT,
  `name` varbinary(1020) NOT NULL,
  `message_id` varbinary(1020) NOT NULL,
  `sent_at` bigint NOT NULL,
  PRIMARY KEY (`id`),
  KEY `by_name` (`name`,`sent_at`),
  KEY `by_age` (`sent_at`)
) ENGINE=InnoDB AUTO_INCREMENT=2 DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci;
/*!40101 SET character_set_client = @saved_cs_client */;

--
-- Dumping data for table `surehop_outbox_sent_keys`
--

LOCK TABLES `surehop_outbox_sent_keys` WRITE;
/*!40000 ALTER TABLE `surehop_outbox_sent_keys` DISABLE KEYS */;
INSERT INTO `surehop_outbox_sent_keys` VALUES (1,0x726571756573742D31,0x676F6E65,1798914516065539);
/*!40000 ALTER TABLE `surehop_outbox_sent_keys` ENABLE KEYS */;
UNLOCK TABLES;
/*!40103 SET TIME_ZONE=@OLD_TIME_ZONE */;

/*!40101 SET SQL_MODE=@OLD_SQL_MODE */;
/*!40014 SET FOREIGN_KEY_CHECKS=@OLD_FOREIGN_KEY_CHECKS */;
/*!40014 SET UNIQUE_CHECKS=@OLD_UNIQUE_CHECKS */;
/*!40101 SET CHARACTER_SET_CLIENT=@OLD_CHARACTER_SET_CLIENT */;
/*!40101 SET CHARACTER_SET_RESULTS=@OLD_CHARACTER_SET_RESULTS */;
/*!40101 SET COLLATION_CONNECTION=@OLD_COLLATION_CONNECTION */;
/*!40111 SET SQL_NOTES=@OLD_SQL_NOTES */;

-- Dump completed on 2027-01-02 18:28:44
